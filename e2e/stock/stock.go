// Package stock finds or installs a stock Nomad binary for the dev cluster.
package stock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"
)

const defaultVersion = "1.11.3"

// Binary is a stock Nomad program.
type Binary struct {
	Path    string
	Release *version.Version
}

// Get returns the binary that NOMAD_BINARY names, or else the release in NOMAD_VERSION.
func Get(ctx context.Context, progress io.Writer) (Binary, error) {
	if path := os.Getenv("NOMAD_BINARY"); path != "" {
		release, err := releaseOf(ctx, path)
		if err != nil {
			return Binary{}, fmt.Errorf("NOMAD_BINARY must be the full path of a Nomad program: %w", err)
		}
		return Binary{path, release}, nil
	}
	wanted := cmp.Or(os.Getenv("NOMAD_VERSION"), defaultVersion)
	release, err := version.NewSemver(wanted)
	if err != nil {
		return Binary{}, fmt.Errorf("NOMAD_VERSION is %q: set it to a release such as %s", wanted, defaultVersion)
	}
	path, err := find(ctx, release, progress)
	return Binary{path, release}, err
}

// find looks on PATH, among earlier downloads, on conda-forge, then at HashiCorp's signed releases.
func find(ctx context.Context, release *version.Version, progress io.Writer) (string, error) {
	if path, err := exec.LookPath("nomad"); err == nil && isRelease(ctx, path, release) {
		return filepath.Abs(path)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "nomad-csi", "nomad", release.String())
	path := filepath.Join(prefix, "bin", "nomad")
	if isRelease(ctx, path, release) {
		return path, nil
	}

	fmt.Fprintf(progress, "Installing Nomad %s in %s\n", release, prefix)
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	condaErr := fromConda(ctx, prefix, release)
	if condaErr == nil {
		return path, nil
	}
	if err := fromHashiCorp(ctx, filepath.Dir(path), release); err != nil {
		return "", fmt.Errorf("cannot get Nomad %s; put that release on PATH.\nconda-forge: %w\nHashiCorp: %w", release, condaErr, err)
	}
	return path, nil
}

func isRelease(ctx context.Context, path string, release *version.Version) bool {
	found, err := releaseOf(ctx, path)
	return err == nil && found.Equal(release)
}

func releaseOf(ctx context.Context, path string) (*version.Version, error) {
	out, err := exec.CommandContext(ctx, path, "version").Output()
	if err != nil {
		return nil, err
	}
	var text string
	if _, err := fmt.Sscanf(string(out), "Nomad %s", &text); err != nil {
		return nil, err
	}
	release, err := version.NewVersion(text)
	if err != nil {
		return nil, err
	}
	return release.Core(), nil
}

func fromConda(ctx context.Context, prefix string, release *version.Version) error {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(name); err != nil {
			continue
		}
		create := exec.CommandContext(ctx, name, "create", "-q", "-y", "-p", prefix,
			"--override-channels", "-c", "conda-forge", "nomad="+release.String())
		if out, err := create.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", name, err, out)
		}
		return nil
	}
	return errors.New("no conda client on PATH")
}

func fromHashiCorp(ctx context.Context, dir string, release *version.Version) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	_, err := (&releases.ExactVersion{Product: product.Nomad, Version: release, InstallDir: dir}).Install(ctx)
	return err
}
