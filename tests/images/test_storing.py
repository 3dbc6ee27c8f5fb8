"""Layers are shared, and go when nothing needs them. No failure leaves half an image."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from supervise import HomeError, SupervisorError, UsageError
from support.disks import with_a_small_disk
from support.images import busybox_archive, entry, folder, layer
from support.processes import assert_gone, family
from support.released import Released
from support.users import AS_ORDINARY_USER, ORDINARY_ID

PRIVATE = layer(folder("private", mode=0, uid=500), entry("private/file", "x", mode=0, uid=501))


def stored(home):
    return len(list(home.path.glob("images/layers/*")))


def test_layers_are_stored_once_and_go_with_their_last_image(home, images, tmp_path):
    events = []
    images.load(busybox_archive(tmp_path, PRIVATE), "one")
    images.load(busybox_archive(tmp_path, layer(entry("b"))), "two", on_progress=events.append)
    assert [event["state"] for event in events] == ["present", "unpacking"] and stored(home) == 3
    images.remove("one")
    assert stored(home) == 2 and home.exec(["ls", "/b"], image="two").ok
    replaced = images.load(busybox_archive(tmp_path), "two")
    assert stored(home) == 1
    images.remove(replaced.id[7:19])
    assert stored(home) == 0


def test_an_image_in_use_outlives_its_removal_and_gc(home, images, tmp_path):
    images.load(busybox_archive(tmp_path, PRIVATE), "used")
    with home.session(image="used") as session:
        images.remove("used")
        assert "image_layers" not in home._request("gc.run")["freed"]
        assert session.exec(["cat", "/private/file"]).stdout == "x"
        with pytest.raises(UsageError, match="there is no image"):
            home.exec(["true"], image="used")
    assert stored(home) == 0


def test_a_killed_load_leaves_no_image_and_gc_takes_its_layers(project, tmp_path):
    many = b"".join(entry(f"f{n}")[0].tobuf() for n in range(5000))
    path, home, killed = busybox_archive(tmp_path, many), project.open(), []

    def kill(event):
        if event["layer"] == 2:
            killed.extend(family(project.supervisor_pid()))
            killed[0].kill()

    with pytest.raises(SupervisorError):
        home.images.load(path, "cut", on_progress=kill)
    assert_gone(killed, seconds=10)
    home = project.open()
    assert home.images.list() == []
    report = json.loads(project.cli("gc", "--dry-run", "--json").stdout)["freed"]["image_layers"]
    assert report["count"] == stored(home) == 2 and report["bytes"] > 10**6
    assert "image_layers" in project.cli("gc").stdout and list(home.path.glob("images/*/*")) == []
    home.images.load(path, "whole")
    assert home.exec(["ls", "/f4999"], image="whole").ok


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "upgrade supervise"), ("{", "cannot read")]
)
def test_a_record_that_cannot_be_read_costs_no_layer(project, tmp_path, text, message):
    with project.open() as home:
        home.images.load(busybox_archive(tmp_path), "newer")
    [record] = project.home.glob("images/names/*")
    assert json.loads(record.read_text())["format"] == 1
    record.write_text(text)
    home = project.open()
    with pytest.raises(HomeError, match=message):
        home.exec(["true"], image="newer")
    assert "nothing was deleted" in project.cli("gc").stderr and stored(home) == 1


def test_a_lost_layer_comes_back_with_the_next_load(home, images, tmp_path):
    images.load(path := busybox_archive(tmp_path), "b")
    shutil.rmtree(*home.path.glob("images/layers/*"))
    with pytest.raises(HomeError, match="has lost a layer"):
        home.exec(["true"], image="b")
    images.load(path, "b")
    assert home.exec(["true"], image="b").ok


def test_a_released_home_gains_images_and_can_move(project, tmp_path):
    released = Released(tmp_path)
    released.cli(project, "room", "create", "old")
    with project.open() as home:
        home.images.load(busybox_archive(tmp_path), "b")
        assert [room.name for room in home.rooms.list()] == ["old"]
    assert "old" in released.cli(project, "room", "list")
    project.home.rename(project.path / "moved")
    assert project.open(home="moved").exec(["true"], image="b").ok


FULL = """
import os, supervise
with supervise.open("disk/home") as home:
    try:
        home.images.load("large.tar")
    except supervise.HomeError as error:
        print(error)
    print(home.images.list(), os.listdir("disk/home/images/layers"))
    print(home.images.load("small.tar").name)
"""


def test_a_full_disk_leaves_no_half_image(tmp_path):
    busybox_archive(tmp_path, layer(entry("a", b"1" * 2**26))).rename(tmp_path / "large.tar")
    busybox_archive(tmp_path).rename(tmp_path / "small.tar")
    command = [*with_a_small_disk(48), sys.executable, "-c", FULL]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert "the home's disk is full" in lines[0] and lines[1:] == ["[] []", "small"]


ORDINARY = """
import os, supervise
with supervise.open() as home:
    home.images.load("image.tar")
    print(home.exec(["cat", "/private/file"], image="image").stdout)
    home.images.remove("image")
    print(os.listdir(".supervise/images/layers"))
"""


def test_an_ordinary_user_loads_and_removes():
    with tempfile.TemporaryDirectory() as name:
        busybox_archive(name, PRIVATE).rename(Path(name, "image.tar"))
        prefix = [] if os.geteuid() else AS_ORDINARY_USER
        if prefix:
            os.chown(name, ORDINARY_ID, ORDINARY_ID)
        env = {"PATH": os.environ["PATH"], "HOME": name}
        command = [*prefix, sys.executable, "-c", ORDINARY]
        assert subprocess.check_output(command, cwd=name, env=env) == b"x\n[]\n"
