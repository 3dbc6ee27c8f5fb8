"""Builds in real jails: steps, the cache, failures, the network and the command line."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import supervise
from supervise import RunError, SecretError, UsageError
from support import images, manual, registries
from support.disks import with_a_small_disk

STAMP = "cat /proc/sys/kernel/random/uuid"


def names(home):
    return [image.name for image in home.images.list()]


def test_steps_see_their_settings_and_the_image_keeps_them(shop):
    shop.build(
        """
        FROM base
        ARG GIVEN=default
        ENV KEPT="a $GIVEN"
        WORKDIR /srv/app
        RUN echo "$GIVEN|$KEPT|$PWD|$(id -u)|$(umask)" > seen; rm /bin/ls; sleep 1000 &
        RUN ["sh", "-c", "echo exec >> seen"]
        SHELL ["sh", "-c", "echo $0 >> seen"]
        RUN shell
        WORKDIR unused
        """,
        build_args={"GIVEN": "b"},
    )
    assert shop.sh('cat ../seen; echo "$GIVEN|$KEPT|$PWD"; test ! -e /bin/ls').splitlines() == [
        *("b|a b|/srv/app|0|0022", "exec", "shell", "|a b|/srv/app/unused")
    ]


HERE_DOCUMENTS = """\
FROM base
ARG A=1
WORKDIR /o
RUN <<EOF
# a comment
echo "plain $A" > 1
EOF
RUN <<-EOF
\t#!/bin/sh -e
\techo script > 2
\tEOF
RUN cat <<ONE > 3 && \\
    cat <<'TWO' > 4
one $A
ONE
two $A
TWO
COPY <<5 <<"6" ./
"five" $A \\$A
5
six $A
6
"""


def test_here_documents(shop):
    shop.build(HERE_DOCUMENTS)
    expected = ["plain 1", "script", "one 1", "two $A", '"five" 1 $A', "six $A"]
    assert shop.sh("cat *").splitlines() == expected


def test_a_dockerfile_as_people_save_it_gives_the_same_image(shop):
    clean = shop.build(HERE_DOCUMENTS)
    saved = HERE_DOCUMENTS
    for word in ("FROM", "ARG", "WORKDIR", "RUN", "COPY"):
        saved = saved.replace(f"{word} ", f"\t{word.lower()}\t")
    (shop.folder / "Dockerfile").unlink()
    shop.write({"dockerfile": "\ufeff" + saved.replace("\n", "\r\n").rstrip()})
    assert shop.build().id == clean.id
    shop.write({"dockerfile": saved.encode("utf-16")})
    with pytest.raises(UsageError, match="save it as UTF-8"):
        shop.build()


def test_only_what_follows_a_change_is_done_again(shop):
    shop.write({"used": "1", "other": "1"})
    text = f"FROM base\nRUN {STAMP} > /a\nCOPY used /\nRUN {STAMP} > /b\nARG X\nRUN {STAMP} > /c"

    def changed(**options):
        before = shop.sh("cat /a /b /c").split()
        shop.build(**options)
        after = shop.sh("cat /a /b /c").split()
        return "".join(n for n, old, new in zip("abc", before, after, strict=True) if old != new)

    first = shop.build(text)
    shop.write({"other": "2", "used": "1", "Dockerfile": "# moved down\n" + text})
    assert shop.build().id == first.id
    assert changed(build_args={"X": "1"}) == "c"
    was = (shop.folder / "used").stat()
    shop.write({"used": "2"})
    os.utime(shop.folder / "used", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert changed() == "bc"
    (shop.folder / "used").chmod(0o700)
    assert changed() == "bc"
    assert changed(no_cache=True) == "abc"
    assert changed() == ""


def test_an_earlier_stage_stays_cached_while_the_image_does(shop):
    first = shop.build(f"FROM base\nRUN {STAMP} > /stage\nFROM base\nCOPY --from=0 /stage /")
    shop.home._request("gc.run", dry_run=False)
    assert shop.build().id == first.id


def test_a_target_and_another_file(shop, tmp_path):
    (tmp_path / "other").write_text("FROM base AS early\nRUN touch /early\nFROM early\nRUN false")
    shop.build(file=tmp_path / "other", target="early")
    assert shop.sh("ls /early") == "/early\n"


def test_a_base_that_the_home_lacks_is_pulled_once(shop, api, tmp_path):
    layout = images.layout_of(images.busybox_layer(), Env=["FROM=afar"], WorkingDir="/tmp")
    with registries.docker_registry(tmp_path) as port:
        registries.push(port, "far", layout)
        shop.build(f"FROM 127.0.0.1:{port}/far\nENV SEEN=$FROM\nRUN echo $SEEN > seen")
        assert "layer 1 of 1" in shop.log and shop.sh("cat /tmp/seen") == "afar\n"
        with pytest.raises(UsageError, match=r"(?s)line 2: COPY.*no such image"):
            shop.build(f"FROM base\nCOPY --from=127.0.0.1:{port}/absent a b")
        with pytest.raises(SecretError, match="name holds the value"):
            shop.build(f"ARG END={api.key[9:]}\nFROM 127.0.0.1:{port}/{api.key[:9]}$END")
    shop.build(f"FROM 127.0.0.1:{port}/far:latest")


def test_builds_at_once_share_their_steps(shop):
    shop.write({"Dockerfile": "FROM base\nRUN sleep 0.5; echo $((6*7))"})
    printed = []

    def build(name):
        return shop.home.images.build(shop.folder, name, on_output=lambda *e: printed.append(e))

    with ThreadPoolExecutor() as pool:
        assert len({image.id for image in pool.map(build, "ab")}) == 1
    assert printed.count(("stdout", "42\n")) == 1


def test_a_failed_step_names_its_line_and_the_earlier_ones_stay(shop):
    text = "FROM base\nRUN echo once-$((1+1))\nRUN seq 5000; printf '\\033[2Jwhy' >&2; exit 3"
    with pytest.raises(RunError, match=r"(?s)line 3: RUN seq.*status 3.*5000\n\\x1b\[2Jwhy") as e:
        shop.build(text)
    assert len(str(e.value)) < 3000 and "once-2" in shop.log and "\n2500\n" in shop.log
    assert shop.name not in names(shop.home)
    shop.build(text.replace("exit 3", "true"))
    assert "once-2" not in shop.log


def test_a_limit_ends_a_step(shop):
    with pytest.raises(RunError, match=r"(?s)line 2: .*timeout limit"):
        shop.build("FROM base\nRUN sleep 100", timeout=0.2)


def test_scratch_never_shows_the_hosts_programs(shop):
    with pytest.raises(RunError, match="status 127"):
        shop.build("FROM scratch\nRUN true")
    shop.build("FROM scratch")
    assert shop.home.exec(["/bin/sh", "-c", "true"], image=shop.name).exit_code == 127


def test_a_step_reaches_only_what_was_allowed(shop):
    with pytest.raises(RunError, match=r"(?s)other\.test: .*--allow"):
        shop.build("FROM base\nRUN nc other.test 80", allow=["eu.api.test"])


def test_a_key_that_a_step_uses_is_in_no_layer_and_no_record(shop, api, module_project):
    # BusyBox's own TLS is too old for the broker.
    curl = shutil.which("curl")
    for path in (curl, *re.findall(r"/\S+", subprocess.check_output(["ldd", curl], text=True))):
        shop.write({f"curl{path}": Path(path).read_bytes()})
    shop.build(
        f"""
        FROM base
        COPY --chmod=755 curl /
        ARG API_KEY
        ENV COPIED=$API_KEY
        RUN {curl} -so /echo -H "Authorization: Bearer $API_KEY" https://api.test/echo
        """,
        secrets=["API_KEY"],
    )
    assert api.seen[-1].headers["Authorization"] == f"Bearer {api.key}"
    assert "Bearer" in shop.sh("cat /echo")
    assert shop.sh('echo "${API_KEY-unset}|$COPIED|${SSL_CERT_FILE-unset}"') == "unset||unset\n"
    search = ["grep", "-rlsF", api.key, module_project.home / "images"]
    assert not subprocess.run(search, capture_output=True).stdout and api.key not in shop.log


@pytest.mark.timeout(60)
def test_a_pattern_cannot_hold_up_a_helper(shop):
    with pytest.raises(UsageError, match="its variables take too much"):
        shop.build(f"FROM base\nENV a={'a' * 100}\nENV b=${{a#{'*a' * 12}b}}")


def test_a_helper_stays_small_whatever_a_variable_grows_to(shop):
    with pytest.raises(UsageError, match="its variables take too much"):
        shop.build("FROM base\nENV a=" + "a" * 17_000 + '\nENV b=${UNSET+"${a//a/$a}"}')


def test_a_killed_build_leaves_no_image_and_keeps_its_finished_steps(project, tmp_path_factory):
    base = images.busybox_archive(tmp_path_factory.mktemp("base"))
    assert project.cli("image", "load", base, "--name", "base").returncode == 0
    last = "RUN touch /$WAIT; echo at-$WAIT; sleep $WAIT"
    (project.path / "Dockerfile").write_text(
        f"FROM base\nRUN echo once-$((1+1))\nARG WAIT=0\n{last}"
    )
    build = project.popen("image", "build", "--name", "x", "--build-arg", "WAIT=100")
    assert "at-100\n" in iter(build.stderr.readline, "")
    os.kill(project.supervisor_pid(), signal.SIGKILL)
    assert build.wait() != 0
    home = project.open()
    assert names(home) == ["base"]
    again = project.cli("image", "build", ".", "-t", "x")
    assert again.returncode == 0 and "once-2" not in again.stderr and "at-0" in again.stderr
    assert home.exec(["ls", "/100"], image="x").exit_code == 1
    assert len(list((project.home / "images/layers").iterdir())) == 3


def test_the_async_client_streams_and_can_be_cancelled(shop, module_project, monkeypatch):
    shop.write({"Dockerfile": "FROM base\nRUN echo begun; sleep 100"})
    monkeypatch.chdir(module_project.path)

    async def main():
        async with supervise.open_async() as home:
            begun = asyncio.Event()

            async def on_output(stream, text):
                if stream == "stdout":
                    begun.set()

            build = asyncio.create_task(home.images.build(shop.folder, "no", on_output=on_output))
            await begun.wait()
            build.cancel()
            await asyncio.wait([build])
            shop.write({"Dockerfile": "FROM base"})
            return await home.images.build(shop.folder, "yes")

    assert asyncio.run(main()).name == "yes"
    assert "no" not in names(shop.home)


def test_the_manuals_example(home, module_project, tmp_path):
    home.images.load(images.busybox_archive(tmp_path), name="busybox")
    (module_project.path / "task").mkdir()
    (module_project.path / "task/Dockerfile").write_text(
        manual.example("building.md", "dockerfile")
    )
    assert manual.run_commands(module_project, "building.md") == ["Built task.\n", "hello, you\n"]


ON_A_SMALL_DISK = """
import os, pathlib, shutil, sys, supervise
with supervise.open(home="disk/home") as home:
    home.images.load(sys.argv[1], "base")
    for name, share in (("large", 2), ("half", 0.7)):  # the last fits until it is written again
        pathlib.Path("c", name).touch()
        os.truncate(f"c/{name}", int(share * shutil.disk_usage("disk").free))
    for step in ("RUN cat /dev/zero > /f", "COPY large /", "COPY half /", "RUN true"):
        pathlib.Path("c/Dockerfile").write_text("FROM base\\nRUN echo ran\\n" + step)
        try:
            home.images.build("c", "x", on_output=lambda _, text: print(text * (text == "ran\\n")))
        except supervise.SuperviseError as error:
            print(error, [image.name for image in home.images.list()])
    print(len(home.images.list()), len(list(pathlib.Path("disk/home/images/layers").iterdir())))
"""


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount a disk that holds layers")
def test_a_build_that_meets_a_full_disk_leaves_no_half_image(tmp_path):
    (tmp_path / "c").mkdir()
    command = [*with_a_small_disk(48), sys.executable, "-c"]
    command += [ON_A_SMALL_DISK, images.busybox_archive(tmp_path)]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert len(re.findall(r"(No space left|disk is full).*\['base'\]", printed)) == 3, printed
    assert printed.split().count("ran") == 1 and printed.endswith("\n2 3\n")
