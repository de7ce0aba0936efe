#!/usr/bin/env bash
# Builds the guest's kernel and initramfs: systemd, Docker, Nomad, our programs and the units that we ship.
set -euo pipefail
out=$1 packages=$2 tools=$3 nomad=$4 deploy=$5 init=$6 docker=$7
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
mkdir -p "$root"/{usr/{bin,lib/systemd/system,lib64},etc/{systemd/system,nomad.d,nomad-csi},opt/bin,data,proc,sys,dev,run,tmp,mnt,var}
for dir in bin lib lib64; do ln -s "usr/$dir" "$root/$dir"; done
ln -s usr/bin "$root/sbin"
ln -s ../run "$root/var/run"

program() {
  install -D "$1" "$root/$2"
  { ldd "$1" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | while read -r library; do install -D "$library" "$root/$library"; done
}
program "$packages/bin/busybox" usr/bin/busybox
for applet in $("$packages/bin/busybox" --list); do [ -e "$root/usr/bin/$applet" ] || ln -s busybox "$root/usr/bin/$applet"; done
for name in systemd systemd-shutdown; do program "/lib/systemd/$name" "lib/systemd/$name"; done
for name in systemctl nice flock; do program "/bin/$name" "usr/bin/$name"; done
program "$nomad" usr/bin/nomad
program "$tools/nomad-csi" usr/bin/nomad-csi
for name in testplugin writer; do program "$tools/$name" "opt/bin/$name"; done
for name in sbin/dockerd sbin/runc bin/containerd bin/containerd-shim-runc-v2 bin/docker; do program "$docker/usr/$name" "usr/bin/${name#*/}"; done

release=$(ls "$packages/lib/modules")
cp "$packages/boot/vmlinuz-$release" "$out/vmlinuz"
[ -e "$packages/lib/modules/$release/modules.dep" ] || depmod -b "$packages" "$release"
echo virtio_pci virtio_net virtio_blk crc32c_generic ext4 i6300esb cifs nls_utf8 nfsv4 cmac sha512_generic gcm ccm ctr ecb \
  ghash_generic seqiv drbg fuse overlay nf_tables tcp_diag lpc_ich iTCO_wdt >"$root/etc/modules"
for module in softdog xfs $(cat "$root/etc/modules"); do
  modprobe -d "$packages" -S "$release" --show-depends "$module" | awk '$1 == "insmod" {print $2}'
done | sort -u | while read -r file; do install -D "$file" "$root/${file#"$packages"}"; done
depmod -b "$root" "$release" 2>/dev/null

units=$root/usr/lib/systemd/system
cp /lib/systemd/system/{shutdown,reboot,poweroff,final,umount,network-online,remote-fs,remote-fs-pre}.target /lib/systemd/system/systemd-{reboot,poweroff}.service "$units"
for target in sysinit basic multi-user; do echo '[Unit]' >"$units/$target.target"; done
cp "$deploy/nomad-csi-guard.service" "$units"
install -D -m 644 "$deploy/nomad-csi-guard.conf" "$units/nomad.service.d/nomad-csi-guard.conf"
cp "$deploy/config.hcl" "$root/etc/nomad-csi/"
# As in HashiCorp's package, a stop of the agent leaves its tasks.
printf '[Unit]\nAfter=docker.service\n[Service]\nExecStart=/usr/bin/nomad agent -config /etc/nomad.d\nKillMode=process\nKillSignal=SIGINT\nStandardOutput=append:/data/nomad.log\n' >"$units/nomad.service"
cat >"$units/docker.service" <<'UNIT'
[Unit]
ConditionKernelCommandLine=docker=true
[Service]
Type=notify
ExecStart=/usr/bin/dockerd --data-root /data/docker --bridge none --iptables=false --ip-forward=false --ip-masq=false --log-level fatal --exec-opt native.cgroupdriver=cgroupfs
ExecStartPost=/bin/sh -c '[ -e /data/imported ] || { tar -C /opt/bin -c writer | docker import -c \'ENTRYPOINT ["/writer"]\' - writer:1 && touch /data/imported && sync; }'
KillMode=process
Delegate=yes
TimeoutStartSec=5min
UNIT
install -d "$units/multi-user.target.wants"
ln -s ../nomad.service ../docker.service "$units/multi-user.target.wants/"
printf '[Manager]\nDefaultStandardOutput=tty\nLogTarget=console\nLogLevel=notice\nShowStatus=no\n' >"$root/etc/systemd/system.conf"
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >"$root/etc/passwd"
printf 'root:x:0:\nnogroup:x:65534:\n' >"$root/etc/group"
echo 'ID=guest' >"$root/etc/os-release"
printf '%032d\n' 1 >"$root/etc/machine-id"
printf '%s' "$init" >"$root/init"
chmod +x "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$out/initrd"
