#!/usr/bin/env bash
# Builds the release files into dist/. Run it from the project's root, as "make dist" does.
set -euo pipefail
command -v dpkg-deb >/dev/null || { echo "making the .deb needs dpkg-deb: install dpkg" >&2; exit 1; }
version=$(go run . csi version | sed 's/.* v//')
rm -rf dist
mkdir dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

deb() {
  local binary=$1 arch=$2 root=$stage/$2
  install -D -m 755 "$binary" "$root/usr/bin/nomad-csi"
  install -D -m 644 deploy/config.hcl "$root/etc/nomad-csi/config.hcl"
  install -D -m 644 -t "$root/usr/share/nomad-csi" deploy/nomad-csi.conf deploy/nomad-csi.nomad.hcl deploy/alerts.yml
  install -D -m 644 -t "$root/usr/share/nomad-csi/policy" deploy/policy/*.hcl
  install -D -m 644 -t "$root/usr/share/doc/nomad-csi" README.md CHANGELOG.md LICENSE docs/*.md
  install -D -m 644 -t "$root/usr/lib/systemd/system" deploy/nomad-csi-guard.service
  install -D -m 644 -t "$root/usr/lib/systemd/system/nomad.service.d" deploy/nomad-csi-guard.conf
  install -D -m 755 -t "$root/DEBIAN" deploy/debian/*
  echo /etc/nomad-csi/config.hcl >"$root/DEBIAN/conffiles"
  cat >"$root/DEBIAN/control" <<CONTROL
Package: nomad-csi
Version: $version
Architecture: $arch
Maintainer: The nomad-csi project
Section: admin
Priority: optional
Suggests: fence-agents
Description: stand-in for nomad that mends its CSI subsystem
 Frees the volume claims of dead nodes and collected allocations, and explains
 the rest. It needs a stock nomad binary, and changes nothing until it is run.
CONTROL
  dpkg-deb --root-owner-group -Zgzip --build "$root" "dist/nomad-csi_${version}_$arch.deb" >/dev/null
}

# Each target is the system, Go's name for the processor, ours, and Debian's.
for target in linux/amd64/amd64/amd64 linux/arm64/arm64/arm64 linux/arm/armv7/armhf \
  darwin/amd64/amd64/ darwin/arm64/arm64/ windows/amd64/amd64.exe/; do
  IFS=/ read -r os goarch name debian <<<"$target"
  binary=dist/nomad-csi_${version}_${os}_$name
  CGO_ENABLED=0 GOOS=$os GOARCH=$goarch GOARM=7 go build -trimpath -ldflags '-s -w' -o "$binary" .
  [ -z "$debian" ] || deb "$binary" "$debian"
done
cp deploy/nomad-csi.conf deploy/nomad-csi-guard.{service,conf} deploy/nomad-csi.nomad.hcl dist/
(cd dist && sha256sum -- * >SHA256SUMS)
ls dist
