#!/bin/sh
# The guest's first process. Nothing here may run on another machine.
mount -t proc proc /proc
grep -qw testguest=1 /proc/cmdline || exit 1
if [ "$1" != again ]; then
  # The exec driver cannot pivot away from the initramfs itself, but can from a bind mount of it.
  umount /proc && mount --bind / /mnt && cd /mnt && mount --move . / && exec chroot . /init again
fi
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o mode=755 tmpfs /run
for module in $(cat /etc/modules); do modprobe "$module" 2>/dev/null; done
ip link set lo up
ip link set eth0 up
ip addr add 10.0.2.15/24 dev eth0
mount -t ext4 /dev/vda /data
mount --bind /data/units /etc/systemd/system
mount --bind /data/nomad.d /etc/nomad.d
mkdir /run/lab
ln -s /opt/bin /data/array /run/lab/
# Nothing is written back unless something asks for it.
echo 0 >/proc/sys/vm/dirty_writeback_centisecs
# The agent stays on loopback, where these lead to the test's relay.
for port in 4647 4657 4667; do nice -n -10 nc -ll -p $port -e nc 10.0.2.2 1$port & done
nice -n -10 nc -ll -p 22 -e sh -c 'read -r line; sh -c "$line" 2>&1 </dev/null; echo "exit $?"' &
exec /lib/systemd/systemd --unit=multi-user.target
