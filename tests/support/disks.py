"""A small file system that a test can really fill."""

import os

from supervise_sandbox.mounts.layers import tmpfs_keeps_marks


def with_a_small_disk(mebibytes):
    """The start of a command that has one at `disk`, in a mount namespace of its own."""
    mount = f"mount -t tmpfs -o size={mebibytes}m,nr_inodes={64 * mebibytes} none disk"
    if os.geteuid() == 0 and not tmpfs_keeps_marks():  # so old a tmpfs may lack id-mapped mounts
        mount = f"""/sbin/modprobe loop; truncate -s {mebibytes}M disk.image
        busybox mke2fs -F -b 4096 -i 16384 -I 256 -m 0 disk.image > /dev/null
        mount -t ext4 -o loop,nodelalloc disk.image disk"""
    # An ordinary user mounts with the capabilities of a new user namespace, and then drops them.
    user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    drop = "setpriv --ambient-caps=-all --inh-caps=-all" if user else ""
    script = f'mkdir -p disk; {mount}; exec {drop} "$@"'
    return ["unshare", *user, "--mount", "sh", "-ec", script, "-"]
