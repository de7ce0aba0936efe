package rpc

import "regexp"

// fixes are for Nomad's errors on registering or creating a volume. The first that fits is used.
var fixes = []struct {
	pattern *regexp.Regexp
	fix     string
}{
	{regexp.MustCompile(`access type was not requested but was validated|requested access mode .*, got `),
		"Nomad cannot confirm two attachment modes with this controller. Add -attachment-mode=file-system, or keep one mode in the file."},
	{regexp.MustCompile(`can not update mount options while volume is in use`),
		"Nomad also says this when nothing has changed and the file has no mount_options. If the file is unchanged there is nothing to do; otherwise stop the jobs that use the volume."},
	{regexp.MustCompile(`DeadlineExceeded|deadline exceeded`),
		"The controller did not answer. Check its proxy settings, its credentials, and its route to the provider's API."},
	{regexp.MustCompile(`code = NotFound`), "The storage has no such disk. Correct external_id, or make the disk with \"volume create\"."},
	{regexp.MustCompile(`code = AlreadyExists|already exists but is incompatible`), "The storage has a disk of this name with other settings. Choose another name, or register that disk."},
	{regexp.MustCompile(`code = (Unauthenticated|PermissionDenied)`), "The storage refused the controller's credentials. Check them, and the file's secrets block."},
	{regexp.MustCompile(`code = Aborted`), "The storage is busy with this disk. Try again in a moment."},
	{regexp.MustCompile(`no healthy controllers|plugin has no controller|no controllers available`), `Wait for the controller, or see why it is unhealthy with "nomad-csi plugin status".`},
	{regexp.MustCompile(`does not support creating`), `Make the disk with the storage's own tools, then use "volume register".`},
	{regexp.MustCompile(`403 \(Permission denied`), `The token needs the "csi-write-volume" capability in the namespace, and to read plugins.`},
}

// FixFor returns what to do about one of Nomad's error messages, or "".
func FixFor(message string) string {
	for _, c := range fixes {
		if c.pattern.MatchString(message) {
			return c.fix
		}
	}
	return ""
}
