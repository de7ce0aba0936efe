package drill

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing/fstest"
)

// imageName is not tagged latest, which Nomad would pull.
const imageName = "nomad-csi-drill:empty"

// emptyImage is an archive for "docker load". It has no file, so that it fits in the job and nothing is downloaded.
func emptyImage(architecture string) (string, error) {
	layer := make([]byte, 1024) // the end of an archive
	var archive strings.Builder
	packer := tar.NewWriter(&archive)
	err := packer.AddFS(fstest.MapFS{
		"layer.tar":     {Data: layer, Mode: 0o644},
		"config.json":   {Data: fmt.Appendf(nil, `{"os":"linux","architecture":%q,"config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, architecture, sha256.Sum256(layer)), Mode: 0o644},
		"manifest.json": {Data: fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, imageName), Mode: 0o644},
	})
	if err == nil {
		err = packer.Close()
	}
	return archive.String(), err
}
