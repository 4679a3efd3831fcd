#!/bin/busybox sh
# The guest's first process. It mounts the machine's own files read-only, and starts the server that runs commands.
set -e
/bin/busybox --install -s /bin
. /settings

mount -t proc proc /proc
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 machine /machine
mount -t proc proc /machine/proc
mount -t sysfs sys /machine/sys
mount -t devtmpfs dev /machine/dev
mkdir /machine/dev/shm
mount -t tmpfs shm /machine/dev/shm
ln -s /proc/self/fd /machine/dev/fd
ln -s /proc/self/fd/0 /machine/dev/stdin

# The lab's folder holds kubeconfigs and state files, so it is shared for writing and never cached.
mount -t tmpfs run /machine/run
mkdir "/machine$LAB_DIR"
mount -t 9p -o trans=virtio,version=9p2000.L,cache=none lab "/machine$LAB_DIR"

# The kernel loads modules on demand, as on a real host.
cat >/load-module <<'END'
#!/bin/sh
. /settings
exec chroot /machine /sbin/modprobe --dirname "$KERNEL_DIR" "$@"
END
chmod +x /load-module
echo /load-module >/proc/sys/kernel/modprobe

echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
/load-module virtio_net
hostname "$NAME"
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
# The kernel runs /load-module under this process's root, so only a child may change its root.
chroot /machine "$NODE" "$SERVER" "$ADDRESS" "$PORT"
poweroff -f
