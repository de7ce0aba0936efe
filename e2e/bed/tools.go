//go:build linux

package bed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	ebsDriver = "github.com/kubernetes-sigs/aws-ebs-csi-driver/cmd"
	moto      = "5.1.22"
)

func motoDir() string {
	cache, _ := os.UserCacheDir() // with none, the path is relative
	return filepath.Join(cache, "nomad-csi", "moto-"+moto)
}

// GetTools puts the package and Amazon's driver among a cluster's tools, and installs moto. It must
// run outside the sandbox, in the directory e2e.
func GetTools(dir string) error {
	run := func(in string, argv ...string) error {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = in, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%q: %w\n%s", argv, err, out)
		}
		return nil
	}
	if _, err := os.Stat(motoDir() + "/bin/moto_server"); err != nil {
		if err := os.RemoveAll(motoDir()); err != nil {
			return err
		}
		if err := run(".", "micromamba", "create", "-q", "-y", "-p", motoDir(), "--override-channels", "-c", "conda-forge", "moto="+moto, "flask", "flask-cors"); err != nil {
			return fmt.Errorf("the bed needs micromamba, to get moto from conda-forge: %w", err)
		}
	}
	if err := run("..", "deploy/package.sh", dir); err != nil {
		return err
	}
	return run("bed/drivers", "go", "build", "-ldflags", "-s -w", "-o", dir+"/ebs-driver", ebsDriver)
}
