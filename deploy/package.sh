#!/usr/bin/env bash
# Builds the release files into dist/. Run it from the project's root, as "make dist" does.
# Given a directory, it builds only this machine's .deb, into that.
set -euo pipefail
nfpm_version=v2.45.2
nfpm=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-csi/nfpm-$nfpm_version/nfpm
[ -x "$nfpm" ] || GOBIN=$(dirname "$nfpm") go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
VERSION=$(CGO_ENABLED=0 go run . csi version | sed 's/.* v//')

if [ $# = 1 ]; then
  CGO_ENABLED=0 go build -o "$1/packaged" .
  VERSION=$VERSION ARCH=$(go env GOARCH) BINARY=$1/packaged "$nfpm" package --config deploy/nfpm.yaml --target "$1/nomad-csi.deb" >/dev/null
  exit
fi
rm -rf dist
mkdir dist

# Each target is the system, Go's name for the processor, ours, and nfpm's.
for target in linux/amd64/amd64/amd64 linux/arm64/arm64/arm64 linux/arm/armv7/arm7 \
  darwin/amd64/amd64/ darwin/arm64/arm64/ windows/amd64/amd64.exe/; do
  IFS=/ read -r os goarch name ARCH <<<"$target"
  BINARY=dist/nomad-csi_${VERSION}_${os}_$name
  CGO_ENABLED=0 GOOS=$os GOARCH=$goarch GOARM=7 go build -trimpath -ldflags '-s -w' -o "$BINARY" .
  for format in ${ARCH:+deb rpm}; do
    VERSION=$VERSION ARCH=$ARCH BINARY=$BINARY "$nfpm" package --config deploy/nfpm.yaml --packager "$format" --target dist/ >/dev/null
  done
done
cp deploy/nomad-csi.conf deploy/nomad-csi-guard.{service,conf} deploy/*.nomad.hcl dist/
(cd dist && sha256sum -- * >SHA256SUMS)
ls dist
