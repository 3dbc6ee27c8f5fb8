"""Doing what users do, in the jails of a temporary home.

Each step is judged by its outcome alone, and may take long: a busy machine is not a broken one.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import supervise
from supervise.base.errors import SuperviseError
from supervise.config.sandbox import SandboxSettings
from supervise.doctor.check import Check
from supervise.doctor.echo import HOST, EchoServer

PATIENCE = 120
UNFINISHED = (
    f"it had not finished after {PATIENCE} s, so whether it works is not known; "
    "run the doctor again when this machine is less busy"
)
_SLOW = 10

_LOCKDOWN = """
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
[int(status[name], 16) for name in ("CapEff", "NoNewPrivs", "Seccomp")]
"""
_LOCKED_DOWN = [0, 1, 2]

_FOLDERS = """
import os, shutil
for place in ("/workspace", "/tmp", os.environ["HOME"]):
    os.makedirs(f"{place}/new/inner")
    os.rename(f"{place}/new", f"{place}/renamed")
    shutil.rmtree(f"{place}/renamed")
shutil.rmtree("/workspace/agentkit")
"""

_CHILD = """
import subprocess
subprocess.run(["python", "-c", "import ssl, sys; print(sys.prefix)"], check=True)
"""

_MOUNTS = """
import os, shutil
os.mkdir("/out/new")
shutil.copy("/in/file", "/out/new")
os.rename("/out/new", "/out/renamed")
"""

_TERMINAL = "import os; print(os.isatty(0), open('/dev/tty').readline().upper())"

# A look-up that is not answered in time says nothing, so it is made again.
_BROKER = f"""
import os, socket, urllib.request
def is_known(host):
    while True:
        try:
            return bool(socket.getaddrinfo(host, 443))
        except socket.gaierror as error:
            if error.errno != socket.EAI_AGAIN:
                return False
known = [is_known("{HOST}"), is_known("other.{HOST}")]
headers = {{"Authorization": os.environ["DOCTOR"]}}
echo = urllib.request.urlopen(urllib.request.Request("https://{HOST}/", headers=headers)).read()
[*known, echo.decode() == os.environ["DOCTOR"]]
"""


class _Failed(Exception):
    pass


def try_ordinary_work(sandbox: SandboxSettings) -> Iterator[Check]:
    key = os.urandom(16).hex()
    try:
        with _folder_on_disk() as name, EchoServer(Path(name)) as server:
            config = {
                # A preload may come from sandbox.packages, and the doctor installs nothing.
                "sandbox": {
                    "preload": () if sandbox.packages else sandbox.preload,
                    "timeout": PATIENCE,
                    # A demand that cannot be met is a finding of its own.
                    **({"hard_limits": False} if sandbox.hard_limits is False else {}),
                },
                "secrets": [{"name": "DOCTOR", "value": key, "allowed_domains": [HOST]}],
                "network": {"resolve": {HOST: server.address}, "ca_file": str(server.certificate)},
            }
            with supervise.open(config=config, temporary=True) as home:
                yield (first := _attempt("jail", lambda: _lockdown(home)))
                if first.status == "ok":
                    yield _attempt("folders", lambda: _folders(home))
                    yield _attempt("child python", lambda: _child(home, sandbox.env))
                    yield _attempt("host folders", lambda: _mounts(home, Path(name)))
                    yield _attempt("terminal", lambda: _terminal(home))
                    yield _attempt("broker", lambda: _broker(home, server, key))
    except (SuperviseError, OSError) as error:
        yield _failure("jail", error)


def _folder_on_disk() -> tempfile.TemporaryDirectory[str]:
    """As a project is. /tmp is often a tmpfs, which root cannot mount in a jail on every kernel."""
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryDirectory(prefix="supervise-", dir="/var/tmp" if on_disk else None)


def _attempt(name: str, step: Callable[[], str]) -> Check:
    began = time.monotonic()
    try:
        detail = step()
    except (_Failed, SuperviseError, OSError) as error:
        return _failure(name, error)
    seconds = time.monotonic() - began
    return Check(name, "ok", f"{detail} (slowly: {seconds:.0f} s)" if seconds > _SLOW else detail)


def _failure(name: str, error: Exception) -> Check:
    return Check(name, "fail", str(error).removesuffix("; run `supervise doctor` for the remedy"))


def _finished(result: supervise.Result) -> supervise.Result:
    if result.limit == "timeout":
        raise _Failed(UNFINISHED)
    return result.check()


def _lockdown(home: supervise.Home) -> str:
    if _finished(home.run(_LOCKDOWN)).value != _LOCKED_DOWN:
        raise _Failed("a trial jail was not locked down; run no untrusted code here")
    return "ran code in a temporary home, without privileges and under the filter"


def _folders(home: supervise.Home) -> str:
    _finished(home.run(_FOLDERS))
    return "made, renamed and deleted folders, and deleted one of the workspace's own"


def _child(home: supervise.Home, env: dict[str, str]) -> str:
    prefix = _finished(home.run(_CHILD)).stdout.removesuffix("\n")
    if os.path.realpath(prefix) != os.path.realpath(sys.prefix):
        raise _Failed(f"`python` in a jail is that of {prefix}, and not that of {sys.prefix}")
    if env:
        try:
            _finished(home.exec([sys.executable, "-c", "import ssl"], env=env))
        except SuperviseError as error:
            raise _Failed(f"it does not start with sandbox.env, so mend that: {error}") from None
    return "started this interpreter from a jail's code"


def _mounts(home: supervise.Home, folder: Path) -> str:
    for name in ("in", "out"):
        (folder / name).mkdir(mode=0o700)
    (folder / "in/file").write_text("text")
    _finished(home.run(_MOUNTS, mounts=[f"{folder}/in:/in", f"{folder}/out:/out:rw"]))
    if (folder / "out/renamed/file").read_text() != "text":
        raise _Failed("what a jail wrote to a mount did not arrive")
    return "read from one mount and wrote to another"


def _terminal(home: supervise.Home) -> str:
    with home.session() as session:
        process = session.start(["python", "-c", _TERMINAL], pty=True, timeout=PATIENCE)
        process.write("typed\n")
        shown = _finished(process.wait()).stdout
    if "True TYPED" not in shown:
        raise _Failed(f"a program on a terminal did not read what was typed; it showed {shown!r}")
    return "typed to a program in a session"


def _broker(home: supervise.Home, server: EchoServer, key: str) -> str:
    asking_often = {"RES_OPTIONS": "timeout:1 attempts:1"}
    result = _finished(home.run(_BROKER, secrets=["DOCTOR"], env=asking_often))
    if server.received != [key]:
        raise _Failed("the broker did not put the key into a request")
    if result.value != [True, False, True]:
        raise _Failed("the broker let a key or a look-up through; run no untrusted code here")
    return "sent a made-up key to a server on loopback, hid its echo, and refused another host"
