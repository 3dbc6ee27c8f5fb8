"""Root inside an image is nobody outside, and an image acts on nothing but its own jail."""

import os
import stat
import subprocess
import sys

import pytest

import supervise
from in_images.making import fifo, load, needs_range, sh
from supervise_sandbox.kernel import id_range
from support.images import entry, symlink
from support.processes import family


def test_root_has_only_its_few_capabilities(box):
    status = dict(line.split(":", 1) for line in sh(box, "cat /proc/self/status").splitlines())
    few = 0b1111_1011  # chown, dac_override, fowner, fsetid, kill, setgid, setuid
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")] == [few] * 3
    assert [int(status[name]) for name in ("NoNewPrivs", "Seccomp")] == [1, 2]
    assert sh(box, "id -u") == "0"


@pytest.mark.parametrize(
    "attempt",
    [
        "mount -t tmpfs none /tmp",
        "umount /proc",
        "chroot / true",
        "unshare -U true",
        "mknod /tmp/null c 1 3",
        "hostname other",
        "echo 1 > /proc/sys/net/ipv4/ip_forward",
        "touch /.supervise/x",
    ],
)
def test_root_cannot_change_its_jail(box, attempt):
    result = box.exec(["sh", "-c", attempt], image="box")
    assert result.exit_code not in (0, 126, 127), result.stderr


@needs_range
def test_nobody_inside_is_anybody_on_the_host(box, module_project):
    with box.session(image="box") as session:
        for user in ("root", "app"):
            session.start(["sleep", "4321"], user=user)
        owners = []
        for pid in (process.pid for process in family(module_project.supervisor_pid())):
            try:
                with open(f"/proc/{pid}/cmdline") as words, open(f"/proc/{pid}/status") as lines:
                    if words.read() == "\0".join(("sleep", "4321", "")):
                        owners += [int(line.split()[1]) for line in lines if line[:4] == "Uid:"]
            except OSError:
                continue
    first = id_range.find()[0]
    assert sorted(owners) == sorted([os.getuid() or first - 1, first + 999])


def test_it_sees_nothing_of_the_host_or_the_store(box):
    load(box, "other", entry("secret-of-another"))
    listing = "find / -maxdepth 4 -path /proc -prune -o -print; find /proc/[0-9]*/cwd/ -maxdepth 1"
    with box.session(image="box") as session:
        seen = session.exec(["sh", "-c", listing]).stdout
        descriptors = sh(session, "ls /proc/self/fd").split()
    assert "/bin/busybox" in seen
    for name in ("secret-of-another", ".layers", ".workspace", "/usr", "agentkit"):
        assert name not in seen
    assert descriptors == ["0", "1", "2", "3"]


def test_changes_reach_neither_the_image_nor_another_jail(box):
    sh(box, "echo x >> /etc/passwd; touch /new; rm /bin/ls")
    assert sh(box, "grep -c . /etc/passwd; ls /new 2>/dev/null || echo none").split() == [
        "2",
        "none",
    ]


@pytest.mark.parametrize("place", ["etc", "proc", "dev", "run", ".supervise", "workspace"])
def test_a_link_in_an_image_steers_no_mount(box, room, place, tmp_path):
    load(box, "linked", symlink(place, str(tmp_path)))
    script = (
        f"test -e /proc/self/status -a -c /dev/null -a -f /etc/hosts && touch /workspace/{place}"
    )
    sh(box, script, image="linked", room=room)
    assert not os.listdir(tmp_path)
    assert box.exec(["ls", "-a"], room=room).stdout.split().count(place) == 1


def test_a_mount_is_not_steered_by_a_link(box, tmp_path):
    load(box, "steering", symlink("data", "/proc"))
    with pytest.raises(supervise.UsageError, match="symlink"):
        box.exec(["true"], image="steering", mounts=[f"{tmp_path}:/data/sys"])


@pytest.mark.parametrize(
    "passwd",
    [
        fifo("etc/passwd"),
        symlink("etc/passwd", "/dev/zero"),
        symlink("etc/passwd", "/etc/passwd"),
        entry("etc/passwd", b"\xff:\0:::::"),
    ],
)
def test_a_hostile_list_of_users_holds_nothing_up(box, passwd):
    load(box, "odd", passwd)
    assert sh(box, "echo $HOME", image="odd", timeout=10) == "/root"
    with box.session(image="odd") as session:
        with pytest.raises(supervise.UsageError, match="no user 'app'"):
            session.exec(["true"], user="app")
        assert sh(session, "echo alive") == "alive"


def test_the_launcher_loads_nothing_of_an_image(box):
    # Whoever opened one of these would wait for ever.
    traps = [fifo(f"{folder}/libnss_trap.so.2") for folder in ("lib", "usr/lib", "lib64")]
    load(box, "planted", entry("etc/nsswitch.conf", "passwd: trap\ngroup: trap\n"), *traps)
    with box.session(image="planted", user="app") as session:
        session.write("/tmp/x", "x")
        assert session.exec(["cat", "/tmp/x"], user="root").stdout == "x"


def test_a_fork_that_has_entered_an_image_can_import_nothing():
    code = """
from supervise_sandbox.template import identity
identity.become = lambda *_: None  # only root could
identity.settle_in(identity.ROOT, "/", {}, False)
import colorsys"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "No module named 'colorsys'" in done.stderr


def test_no_setuid_file_is_reachable(box, module_project, tmp_path):
    with box.session(image="box") as session:
        sh(session, "cp /bin/busybox /strong && chmod 4755 /strong")
        snapshot = session.snapshot()
    assert sh(box, "stat -c %a /strong", snapshot=snapshot.id) == "4755"
    assert stat.S_IMODE((module_project.home / "images").stat().st_mode) == 0o700
    script = "cp /bin/busybox /out/x && ! chmod 4755 /out/x"
    sh(box, script, mounts=[f"{tmp_path}:/out:rw"])
    assert not (tmp_path / "x").stat().st_mode & stat.S_ISUID


@needs_range
def test_another_user_has_no_way_back_to_root(box):
    with box.session(image="box", user="app") as session:
        sh(session, "cp /bin/busybox /tmp/id && chmod 4755 /tmp/id", user="root")
        for jail, options in ((session, {}), (box, {"user": "app"})):
            status = sh(jail, "grep -E '^(Uid|CapPrm)' /proc/self/status", **options).split()
            assert status == ["Uid:", *["1000"] * 4, "CapPrm:", "0" * 16]
        assert sh(session, "/tmp/id -u") == "1000"


@needs_range
def test_the_process_limit_counts_all_users_together(box):
    script = "for u in 1 2 3 4 5 6; do echo u$u:x:$u:$u::/:/bin/sh >> /etc/passwd; "
    script += "su u$u -c 'for n in 1 2 3 4 5 6; do sleep 60 & done'; done; "
    script += "sleep 20 & wait"  # a cgroup has refused forks by now, and left room for one
    assert box.exec(["sh", "-c", script], image="box", processes=16).limit == "processes"


def test_the_disk_limit_holds_anywhere_in_the_root(box):
    result = box.exec(
        ["dd", "if=/dev/zero", "of=/etc/x", "bs=1M", "count=9"], image="box", disk="4MiB"
    )
    assert result.limit == "disk"
