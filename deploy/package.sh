#!/usr/bin/env bash
# Run it from the project's root, as make does.
#   package.sh all        every release file, into dist/
#   package.sh here       the binary, the .deb and the .rpm for this machine, into dist/
#   package.sh test FILE  this machine's .deb, built as the tests' programs are
set -euo pipefail
nfpm_version=v2.45.2
nfpm=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-csi/nfpm-$nfpm_version/nfpm
[ -x "$nfpm" ] || GOBIN=$(dirname "$nfpm") go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
export CGO_ENABLED=0 VERSION ARCH BINARY
VERSION=$(sed -n 's/^const Version = "\(.*\)"$/\1/p' version/version.go)

# Each target is the system, Go's name for the processor, ours, and nfpm's.
targets=(linux/amd64/amd64/amd64 linux/arm64/arm64/arm64 linux/arm/armv7/arm7 darwin/amd64/amd64/ darwin/arm64/arm64/ windows/amd64/amd64.exe/)
if [ "$1" != all ]; then
  here=$(go env GOOS)/$(go env GOARCH)
  read -ra targets < <(printf '%s\n' "${targets[@]}" | grep "^$here/") || { echo "There is no package for $here: use \"make build\"." >&2; exit 1; }
fi

if [ "$1" = test ]; then
  ARCH=${targets[0]##*/} BINARY=$2.binary
  go build -o "$BINARY" .
  "$nfpm" package --config deploy/nfpm.yaml --target "$2" >/dev/null
  exit
fi

rm -rf dist
mkdir dist
for target in "${targets[@]}"; do
  IFS=/ read -r os goarch name ARCH <<<"$target"
  BINARY=dist/nomad-csi_${VERSION}_${os}_$name
  GOOS=$os GOARCH=$goarch GOARM=7 go build -buildvcs=auto -trimpath -ldflags '-s -w' -o "$BINARY" .
  for format in ${ARCH:+deb rpm}; do
    "$nfpm" package --config deploy/nfpm.yaml --packager "$format" --target dist/ >/dev/null
  done
done
cp deploy/nomad-csi.conf deploy/nomad-csi-guard.{service,conf} deploy/*.nomad.hcl dist/
(cd dist && sha256sum -- * >SHA256SUMS)
ls dist
