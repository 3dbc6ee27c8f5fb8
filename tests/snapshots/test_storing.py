"""The store of snapshots: removal, collection, crashes, a full disk and other versions."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import supervise
from supervise.features.snapshots.jailed import copying
from supervise_sandbox.mounts.layers import tmpfs_keeps_marks
from support.disks import with_a_small_disk
from support.manual import example
from support.processes import assert_gone, family, wait_until
from support.released import Released
from support.users import AS_ORDINARY_USER, ORDINARY_ID

MANY_FILES = "for n in range(30_000): open(f'/tmp/{n}', 'w').close()"
ON_A_SMALL_DISK = """
import os, supervise
with supervise.open("disk/home") as home, home.session() as session:
    session.exec(["sh", "-c", "head -c 30M /dev/urandom > big"]).check()
    try:
        session.snapshot()
    except supervise.HomeError as error:
        print(error, os.listdir("disk/home/snapshots"), os.listdir("disk/home/snapshots/layers"))
    session.exec(["rm", "-f", "big"])
    home.exec(["true"], snapshot=session.snapshot().id).check()
"""


def layers(project):
    return {path.name for path in project.home.glob("snapshots/layers/*")}


def take(home, name, snapshot=None):
    with home.session(snapshot=snapshot) as session:
        session.exec(["touch", name]).check()
        return session.snapshot().id


def collect(project, *flags):
    freed = json.loads(project.cli("gc", "--json", *flags).stdout)["freed"]
    return {kind: each["count"] for kind, each in freed.items()}


def make_old(project, *snapshots):
    for snapshot in snapshots:
        os.utime(project.home / f"snapshots/{snapshot}.json", (0, 0))


def test_a_removed_snapshot_serves_those_that_started_from_it(project):
    home = project.open()
    first = take(home, "a")
    second = take(home, "b", first)
    with home.session(snapshot=second) as session:
        listed = [(each.id, each.in_use) for each in home.snapshots.list()]
        assert listed == [(first, False), (second, True)]
        for snapshot in (first, second):
            home.snapshots.remove(snapshot)
        assert not home.snapshots.list() and not collect(project)
        assert session.exec(["ls", "a", "b"]).ok
        with pytest.raises(supervise.UsageError, match="there is no snapshot"):
            home.session(snapshot=second)
    assert not layers(project)


def test_gc_takes_old_snapshots_but_never_one_in_use(project):
    project.write_config('[gc]\nunused_snapshots = "1d"')
    home = project.open()
    base, old, busy, used = (take(home, name) for name in "abcd")
    young = take(home, "e", base)
    with home.session(snapshot=busy):
        make_old(project, base, old, busy, used)
        home.exec(["true"], snapshot=used)
        # Where each snapshot is stored whole, the young one does not keep its base's layer.
        gone = {"unused_snapshots": 2, "layers": 1 if tmpfs_keeps_marks() else 2}
        assert collect(project, "--dry-run") == gone
        assert len(home.snapshots.list()) == len(layers(project)) == 5
        assert collect(project) == gone
    assert [each.id for each in home.snapshots.list()] == [busy, used, young]
    assert home.exec(["ls", "a", "e"], snapshot=young).ok and old not in layers(project)


@pytest.mark.parametrize(
    ("text", "words"), [("{", "restore it"), ('{"format": 2}', "upgrade supervise")]
)
def test_a_record_that_cannot_be_read_keeps_every_layer(project, text, words):
    with project.open() as home:
        snapshot = take(home, "a")
        make_old(project, snapshot)
        assert not collect(project)
    project.clean_up()
    (project.home / f"snapshots/{snapshot}.json").write_text(text)
    home = project.open()
    with pytest.raises(supervise.HomeError, match=words):
        home.session(snapshot=snapshot)
    other = take(home, "b")
    assert "nothing was deleted" in project.cli("gc").stderr
    assert layers(project) == {snapshot, other}
    home.snapshots.remove(snapshot)
    assert layers(project) == {other}


@pytest.mark.parametrize("victim", ["client", "supervisor"])
def test_a_snapshot_that_is_killed_leaves_nothing(project, victim):
    staying, home = project.open(), project.open()
    session = home.session()
    session.run(MANY_FILES).check()
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(session.snapshot)
        wait_until(lambda: any(project.home.glob("snapshots/layers/*/tmp")))
        if victim == "client":
            home.close()
            wait_until(lambda: not layers(project))
        else:
            processes = family(project.supervisor_pid())
            os.kill(project.supervisor_pid(), signal.SIGKILL)
            assert_gone(processes, seconds=10)
            staying = project.open()
        assert isinstance(taking.exception(), supervise.SuperviseError)
    assert not staying.snapshots.list()
    assert {take(staying, "a")} == layers(project)


def test_a_snapshot_that_meets_a_full_disk_leaves_nothing(tmp_path):
    command = [*with_a_small_disk(24), sys.executable, "-c", ON_A_SMALL_DISK]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "disk is full" in printed and printed.endswith("['layers'] []\n")


def test_files_written_during_a_snapshot_cannot_fill_the_disk(tmp_path, monkeypatch):
    """The copier's clock is set back, so that every file seems to be written just ahead of it."""
    for name in ("from/tmp", "to"):
        (tmp_path / name).mkdir(parents=True)
    for number in range(20):
        (tmp_path / f"from/tmp/{number}").write_bytes(b"x" * 100_000)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(copying.time, "time_ns", lambda: 0)
    monkeypatch.setattr(copying.sys, "setrecursionlimit", lambda _: None)
    with pytest.raises(ValueError, match="faster than they are copied"):
        copying.copy(f"{tmp_path}/from", f"{tmp_path}/to", ["/tmp"], [], True, 500_000)
    assert len(os.listdir(tmp_path / "to/tmp")) < 6


def test_this_version_and_the_released_one_share_a_home(project, tmp_path):
    released = Released(tmp_path)
    released.cli(project, "room", "create", "work")
    released.cli(project, "run", "--room", "work", "--", "touch", "old")
    with project.open() as home, home.session(room="work") as session:
        snapshot = session.snapshot().id
    project.clean_up()
    released.cli(project, "gc")
    assert released.cli(project, "run", "--room", "work", "--", "ls", "old") == "old\n"
    assert project.open().exec(["ls", "old"], snapshot=snapshot).ok


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests are an ordinary user's already")
def test_an_ordinary_user_has_snapshots_and_forks():
    chosen = "keeps_all or never_followed or own_ways or nothing_of_a_mount and data"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, ORDINARY_ID, ORDINARY_ID)
        options = ["-q", "-n0", "-pno:cacheprovider", f"--basetemp={folder}/tmp", "-k", chosen]
        done = subprocess.run(
            [*AS_ORDINARY_USER, sys.executable, "-m", "pytest", *options, Path(__file__).parent],
            cwd=folder,
            env={**os.environ, "HOME": folder},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_page(project):
    code = example("snapshots.md", "python")
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=project.path) == b"ready\n3 2\n"
    )
