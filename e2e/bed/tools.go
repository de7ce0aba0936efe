//go:build linux

package bed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	ebsDriver   = "github.com/kubernetes-sigs/aws-ebs-csi-driver/cmd"
	packageName = "nomad-csi.deb"
	moto        = "5.1.22"
)

func motoDir() string {
	cache, _ := os.UserCacheDir() // with none, the path is relative
	return filepath.Join(cache, "nomad-csi", "moto-"+moto)
}

func run(in string, argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = in, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", argv, err, out)
	}
	return nil
}

// GetPackage puts a .deb among a cluster's tools: the one that NOMAD_CSI_PACKAGE names, or else one of the
// project in that directory. It must run outside the sandbox.
func GetPackage(project, dir string) error {
	if built := os.Getenv("NOMAD_CSI_PACKAGE"); built != "" {
		return run(".", "cp", built, filepath.Join(dir, packageName))
	}
	return run(project, "deploy/package.sh", "test", filepath.Join(dir, packageName))
}

// GetEBS adds Amazon's driver, and installs moto. It must run outside the sandbox, in the directory e2e.
func GetEBS(dir string) error {
	if _, err := os.Stat(motoDir() + "/bin/moto_server"); err != nil {
		if err := os.RemoveAll(motoDir()); err != nil {
			return err
		}
		if err := run(".", "micromamba", "create", "-q", "-y", "-p", motoDir(), "--override-channels", "-c", "conda-forge", "moto="+moto, "flask", "flask-cors"); err != nil {
			return fmt.Errorf("the bed needs micromamba, to get moto from conda-forge: %w", err)
		}
	}
	return run("bed/drivers", "go", "build", "-ldflags", "-s -w", "-o", dir+"/ebs-driver", ebsDriver)
}
