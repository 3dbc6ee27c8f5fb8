"""What `supervise setup` plans, for hosts that are folders. tests/guest carries plans out."""

import subprocess

import pytest

from supervise import UsageError
from supervise.doctor.setup import changes
from supervise.doctor.setup.planning import Host, plan
from supervise.doctor.setup.service import plan_service

USERS_CGROUP = "sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service/cgroup.controllers"
RESTRICTED = {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}
READY = {
    **dict.fromkeys(["usr/bin/apt-get", "usr/bin/git", "usr/bin/newuidmap"], ""),
    **dict.fromkeys(["run/systemd/system", "usr/lib/systemd/user/dbus.socket"], ""),
    **dict.fromkeys(["etc/subuid", "etc/subgid"], "ada:100000:65536\n"),
    **dict.fromkeys(["sys/fs/cgroup/cgroup.controllers", USERS_CGROUP], "cpu io memory pids\n"),
    "etc/passwd": "ada:x:1000:1000::/home/ada:/bin/sh\n",
    "proc/sys/user/max_user_namespaces": "15000\n",
}


@pytest.fixture
def host(tmp_path):
    def make(files=None, user="ada", user_id=1000, has_libseccomp=True):
        for name, text in (READY | (files or {})).items():
            if text is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)
        return Host(tmp_path, user, user_id, has_libseccomp)

    return make


def script(planned):
    planned = list(planned)
    whole = "\n".join(line for change in planned for line in (*change.do, *change.undo))
    subprocess.run(["sh", "-n"], input=whole, text=True, check=True)
    assert [change.name for change in planned] == sorted(change.name for change in planned)
    return whole


def test_a_host_that_lacks_nothing(host):
    assert plan(host()) == []


@pytest.mark.parametrize(
    ("manager", "expected"),
    [
        ("apt-get", "--no-install-recommends git uidmap libseccomp2\n"),
        ("dnf", "dnf install -y git shadow-utils libseccomp\n"),
        ("apk", "apk add git shadow-subids shadow libseccomp\n"),
    ],
)
def test_missing_packages(host, manager, expected):
    files = dict.fromkeys(["usr/bin/apt-get", "usr/bin/git", "usr/bin/newuidmap"])
    assert expected in script(plan(host(files | {f"usr/bin/{manager}": ""}, has_libseccomp=False)))


def test_subordinate_ids_are_nobody_elses(host):
    files = {
        "etc/subuid": "# ids\r\nbob:100000:65536 \r\nada:165536:10\ncy:200000:65536\nodd:x:²",
        "etc/passwd": "far:x:300000:1::/:/bin/sh\n",
        "etc/subgid": "1000:500000:65536",
    }
    assert [change.do for change in plan(host(files))] == [
        ["usermod --add-subuids 300001-365536 ada"]
    ]


def test_subordinate_ids_leave_out_a_user_whom_no_file_lists(host):
    (change,) = plan(host({"etc/subuid": ""}, user_id=100_500))
    assert change.do == ["usermod --add-subuids 100501-166036 ada"]


def test_root_needs_no_subordinate_ids(host):
    assert plan(host({"usr/bin/newuidmap": None}, "root", 0)) == []


def test_apparmors_profile_is_for_one_users_launcher(host):
    planned = script(plan(host(RESTRICTED)))
    assert "supervise-userns /usr/local/libexec/supervise/userns-* flags=(unconfined)" in planned
    launcher = "/usr/local/libexec/supervise/userns-1000"
    assert f"chmod 500 {launcher}\nchown 1000 {launcher}\n" in planned and "sysctl" not in planned
    second_user = host({"etc/apparmor.d/supervise-userns": "", launcher[1:]: ""}, "root", 0)
    assert [change.name for change in plan(second_user)] == ["4-launcher-0"]


def test_a_host_that_lacks_everything_and_a_container_on_it(host):
    files = RESTRICTED | dict.fromkeys(["usr/bin/git", "etc/subuid", "etc/subgid"])
    files |= {"proc/sys/user/max_user_namespaces": "0\n", USERS_CGROUP: "memory pids\n"}
    planned = script(plan(host(files)))
    for expected in ("max_user_namespaces = 15000", "touch /etc/subgid", "Delegate=cpu memory"):
        assert expected in planned
    assert [change.name for change in plan(host(files | {".dockerenv": ""}))] == ["1-packages-git"]


def test_a_units_paths_stay_text(host):
    command = ["/opt/my env/python", "--home", "/srv/$HOME/100%"]
    unit = script(plan_service(host(), "/srv/my 50% $app", command))
    assert "WorkingDirectory=/srv/my 50%% $app\n" in unit and "\nDelegate=yes\n" in unit
    assert 'ExecStart="/opt/my env/python" --home /srv/$$HOME/100%% start\n' in unit


@pytest.mark.parametrize(
    ("files", "folder", "message"),
    [
        ({}, "/srv/a\nEOF\nreboot", "use a plainer path"),
        ({"run/systemd/system": None}, "/srv", "needs systemd"),
        ({"etc/systemd/system/supervise.service": "[Unit]"}, "/srv", "is there already"),
    ],
)
def test_a_unit_that_cannot_be_made(host, files, folder, message):
    with pytest.raises(UsageError, match=message):
        [*plan_service(host(files), folder, ["/usr/bin/python3"])]


def test_records_are_undone_last_first_and_only_in_a_known_format(host):
    folder = changes.RECORDS[1:]
    root = host({f"{folder}/1-a": "# First\nrm a\n", f"{folder}/7-b": "# Last\nrm b\nrm c\n"}).root
    found = [(change.purpose, change.undo) for change in changes.recorded(root)]
    assert found == [("Last", ["rm b", "rm c"]), ("First", ["rm a"])]
    (root / folder).with_name("2").mkdir()
    with pytest.raises(UsageError, match="a later release"):
        changes.recorded(root)
