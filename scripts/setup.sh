#!/usr/bin/env bash
# Gets what "make demo" or "make test" needs on Debian. It does nothing where all of it is there.
set -euo pipefail
purpose=$1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-csi

if [ "$(uname)" != Linux ] || [ "$(id -u)" != 0 ]; then
  echo "This needs Linux and root, for namespaces and mounts. Run it as: sudo -E env \"PATH=\$PATH\" make $purpose" >&2
  echo '"make build" and "make test-unit" need neither.' >&2
  exit 1
fi

# Each is a program or a file, and the package that has it.
needs=(unshare:util-linux /etc/ssl/certs/ca-certificates.crt:ca-certificates)
case $purpose in
dev) needs+=(pgrep:procps) ;;
test)
  needs+=(/usr/sbin/fence_dummy:fence-agents script:bsdutils gcc:gcc /usr/include/stdio.h:libc6-dev nft:nftables ss:iproute2
    systemd-analyze:systemd chromium:chromium)
  ;;
demo | test-bed) needs+=(/lib/systemd/systemd:systemd /sbin/mkfs.ext4:e2fsprogs setpriv:util-linux ip:iproute2 pgrep:procps sudo:sudo curl:curl) ;;
test-guest)
  needs+=(qemu-system-x86_64:qemu-system-x86 smbd:samba ganesha.nfsd:nfs-ganesha cpio:cpio depmod:kmod debugfs:e2fsprogs
    /usr/lib/x86_64-linux-gnu/ganesha/libfsalvfs.so:nfs-ganesha-vfs)
  ;;
test-package) needs+=(qemu-aarch64:qemu-user rpm:rpm) ;;
esac
missing=()
for need in "${needs[@]}"; do
  [ -e "${need%:*}" ] || command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done

# From 1.21 on, Go fetches and verifies the release that go.mod asks for.
if ! [[ $(cd / && go version 2>/dev/null) =~ go1\.([0-9]+) ]] || ((BASH_REMATCH[1] < 21)); then
  echo "This needs Go 1.21 or later on PATH. Debian 13 has it as golang-go, and Debian 12 in its backports." >&2
  exit 1
fi
# The tests unpack Docker and Podman from Debian's packages, which takes current lists.
lacks_docker=
[ "$purpose" != test ] || [ -d "$cache/debian/podman" ] || lacks_docker="Docker Podman"
[ "$purpose" != demo ] || [ -d "$cache/debian/docker" ] || lacks_docker=Docker
[ -n "${missing[*]}$lacks_docker" ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "This system is not Debian, so install these yourself: ${missing[*]} $lacks_docker" >&2
  exit 1
fi
echo "Getting from Debian's packages: ${missing[*]} $lacks_docker"
apt-get update -qq
[ -z "${missing[*]}" ] || DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
