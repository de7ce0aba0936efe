#!/bin/sh
# Boots a machine of the bed: systemd in namespaces of its own, on an overlay of this machine's root.
# It runs only inside a sandbox, whose network, mounts and cgroups it changes.
set -eu
: "${NOMAD_CSI_SANDBOX:?}" "${NAME:?}" "${BOOT:?}" "${DISK:?}" "${ADDRESS:?}" "${MAC:?}"

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  hierarchies=/sys/fs/cgroup
else
  hierarchies=$(find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d)
fi

if [ $$ != 1 ]; then
  ip netns add "$BOOT"
  ip link add "$BOOT" master lan up type veth peer name eth0 address "$MAC" netns "$BOOT"
  ip -n "$BOOT" address add "$ADDRESS/24" dev eth0
  ip -n "$BOOT" link set eth0 up
  ip -n "$BOOT" link set lo up
  for hierarchy in $hierarchies; do
    mkdir "$hierarchy/$BOOT"
    if [ "$hierarchy" = /sys/fs/cgroup ]; then
      echo "+cpuset +cpu +io +memory +pids" >"$hierarchy/cgroup.subtree_control"
    elif [ -e "$hierarchy/cpuset.cpus" ]; then
      cat "$hierarchy/cpuset.cpus" >"$hierarchy/$BOOT/cpuset.cpus"
      cat "$hierarchy/cpuset.mems" >"$hierarchy/$BOOT/cpuset.mems"
    fi
  done
  exec nsenter --net="/run/netns/$BOOT" unshare --mount --pid --uts --ipc --fork --kill-child sh "$0"
fi

if [ $# = 0 ]; then
  # Only the first process joins, since under v2 a group that holds others hands no controller down.
  for hierarchy in $hierarchies; do echo 0 >"$hierarchy/$BOOT/cgroup.procs"; done
  exec unshare --cgroup sh "$0" joined
fi

root=$DISK/root
mkdir -p "$root" "$DISK/upper" "$DISK/work" "$DISK/docker"
mount -t overlay overlay -o "lowerdir=/,upperdir=$DISK/upper,workdir=$DISK/work" "$root"
cd "$root"

share() { mkdir -p ".$2" && mount --bind "$1" ".$2"; }

# It has no watchdog, no sysrq, and no way to change the kernel's settings.
mount -t tmpfs -o mode=755 tmpfs ./dev
for device in null zero full random urandom tty; do cp -a "/dev/$device" ./dev/; done
mkdir ./dev/pts && mount -t devpts -o newinstance,ptmxmode=666 devpts ./dev/pts && ln -s pts/ptmx ./dev/ptmx
mount -t proc proc ./proc
mount --bind -o ro ./proc/sys ./proc/sys
[ ! -e ./proc/sysrq-trigger ] || mount --bind /dev/null ./proc/sysrq-trigger
mount -t sysfs -o ro sysfs ./sys
[ "$hierarchies" = /sys/fs/cgroup ] || mount -t tmpfs -o mode=755 tmpfs ./sys/fs/cgroup
for hierarchy in $hierarchies; do share "$hierarchy/$BOOT" "$hierarchy"; done

mount -t tmpfs -o mode=755 tmpfs ./run
mount -t tmpfs tmpfs ./tmp
share "$DISK/docker" /var/lib/docker
for shared in array journal logs; do share "/run/lab/$shared" "/run/lab/$shared"; done
for program in /run/lab/opt/*; do
  share "$program" "/opt/${program##*/}"
  mount -o remount,bind,ro "./opt/${program##*/}"
done

mkdir -p ./old
pivot_root . old
umount -l /old
mount --make-rshared /

if [ ! -e /etc/bed ]; then
  # Nothing that the real machine has enabled may start, and nothing of a Nomad there may be read.
  rm -rf /etc/systemd/system /lib/systemd/system/*.wants /lib/systemd/system-generators /etc/fstab /sbin/modprobe /etc/nomad.d /etc/nomad-csi /etc/docker
  mkdir -p /etc/systemd/system
  ln -s /dev/null /etc/systemd/system/systemd-remount-fs.service
  tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
  rm -f /etc/hostname && echo "$NAME" >/etc/hostname
  rm -f /etc/hosts && echo "127.0.0.1 localhost $NAME" >/etc/hosts
  touch /etc/bed
fi
exec env -i container=bed setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-syslog /lib/systemd/systemd --unit=multi-user.target
