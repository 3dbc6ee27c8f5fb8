"""Whether the config, its secrets and the home are in order. This only reads."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from supervise.base.errors import SuperviseError
from supervise.base.lock import lock_holder
from supervise.config.loading import Settings
from supervise.doctor.check import Check
from supervise.features.agents.drift import template_drift
from supervise.features.packages.order import order_of
from supervise.features.workers.launching import check_workers
from supervise.jails.protection import Protection
from supervise.network.broker_config import read_ca_file
from supervise.network.keyring import sources_of
from supervise.storage.identity import inspect_home
from supervise.storage.layout import Layout
from supervise_secrets.sources.tables import look_up


def check_config(settings: Settings, layout: Layout) -> Iterator[Check]:
    try:
        read_ca_file(settings)
        check_workers(settings, Protection(layout, settings, sources_of(settings).files()))
        order = order_of(settings) if settings.config.sandbox.packages else None
    except SuperviseError as error:
        yield Check("config", "fail", str(error))
        return
    yield Check("config", "ok", str(settings.path or "none, so the defaults apply"))
    if settings.path and _mode(settings.path) & stat.S_IWOTH:
        detail = f"every user can write {settings.path}, and so redirect a key"
        yield Check("config", "fail", detail, _chmod("o-w", settings.path))
    repo = settings.config.sandbox.repo or ""
    if os.path.isabs(repo) and not any(map(os.path.exists, (repo, f"{repo}.git"))):
        detail = f"there is no {repo} to clone; mend sandbox.repo"
        yield Check("repo", "note" if os.path.exists(layout.workspace / ".git") else "fail", detail)
    if order and os.path.isdir(layout.packages / order.key):
        yield Check("packages", "ok", "installed")
    elif order:
        yield Check("packages", "note", "not installed yet; the next run or start installs them")


def check_secrets(settings: Settings) -> Iterator[Check]:
    problems = sources_of(settings).problems()
    for secret in settings.config.secrets:
        if secret.name in problems:
            yield Check("secret", "fail", f"{secret.name}: {problems[secret.name]}")
        elif secret.expires and not secret.command:
            yield Check("secret", "ok", f"{secret.name} is fetched when a jail needs it")
        elif not secret.command:
            yield Check("secret", "ok", f"{secret.name} has a value")
        elif _can_run(secret.command[0], settings):
            yield Check("secret", "note", f"{secret.name} comes from a command, which was not run")
        else:
            detail = f"{secret.name}: its command's program is not found; install it, or mend PATH"
            yield Check("secret", "fail", detail)
    for path in _files_with_keys(settings):
        if _others_can_read(path):
            yield Check("secret", "note", f"other users can read {path}", _chmod("600", path))


def check_home(layout: Layout) -> Iterator[Check]:
    root = layout.root
    nearest = next(path for path in (root, *root.parents) if os.path.lexists(path))
    try:
        is_new = inspect_home(layout).state == "created"
        holder = lock_holder(layout.lock)
    except SuperviseError as error:
        yield Check("home", "fail", str(error))
        return
    except OSError as error:
        detail = f"cannot open {root}: {error.strerror}; choose another home with --home"
        yield Check("home", "fail", detail)
        return
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield Check("home", "fail", f"cannot write in {nearest}; choose another home with --home")
    elif is_new:
        yield Check("home", "ok", f"{root} will be created on first use")
    elif _mode(root) & 0o077:
        yield Check("home", "fail", f"other users can open {root}", _chmod("700", root))
    else:
        yield Check("home", "ok", f"{root}, held by pid {holder}" if holder else str(root))
    if not is_new:
        yield from _agents(layout)


def _agents(layout: Layout) -> Iterator[Check]:
    try:
        yield from (Check("agents", "note", str(drift)) for drift in template_drift(layout))
    except (SuperviseError, OSError) as error:
        yield Check("agents", "fail", str(error))


def _can_run(program: str, settings: Settings) -> bool:
    if "/" in program:
        program = os.path.join(settings.directory, os.path.expanduser(program))
    return shutil.which(program) is not None


def _files_with_keys(settings: Settings) -> list[Path]:
    config = settings.config
    files = [settings.dotenv_path] if config.secrets else []
    for secret in config.secrets:
        paths = filter(None, (secret.config_path, *(secret.basic_auth_config_paths or ())))
        if settings.path and (secret.value or any(look_up(config, path) for path in paths)):
            files.append(settings.path)
        if secret.file:
            files.append(secret.file)
    return [path for path in dict.fromkeys(files) if os.path.isfile(path)]


def _others_can_read(path: Path) -> bool:
    folders = path.resolve().parents
    return bool(_mode(path) & stat.S_IROTH) and all(_mode(up) & stat.S_IXOTH for up in folders)


def _mode(path: Path) -> int:
    return path.stat().st_mode


def _chmod(mode: str, path: Path) -> str:
    return f"chmod {mode} {shlex.quote(str(path))}"
