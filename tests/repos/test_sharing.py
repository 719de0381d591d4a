"""One store, used by several people and from several hosts."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.clusters import hosts_project
from support.data import pfs, spec
from support.project import Project, wait_for
from support.servers import SCRIPTS

from contrib.repos import locks
from contrib.repos.locks import Reach

GROUP = 61000


@pytest.fixture
def member(service):
    """Gives a project of another user, who has a group of their own too. All of them name one store."""
    if os.geteuid():
        pytest.skip("only root can be several users")
    path = service("htcondor")["HTCONDOR_TEST_PATH"]  # it has a Python that any user can run
    top = Path(tempfile.mkdtemp(dir="/var/tmp"))
    top.chmod(0o1777)

    def become(user, umask, groups=(GROUP,)):
        project = Project(top / str(user))
        os.chown(project.path, user, user)
        project.popen_options = {"user": user, "group": user, "extra_groups": list(groups), "umask": umask}
        project.env |= {"LOGNAME": f"user{user}", "HOME": str(project.path), "XDG_STATE_HOME": str(project.path)}
        project.env |= {"TMPDIR": str(project.path), "PATH": path, "PYTHONPATH": str(SCRIPTS.parents[1])}
        project.write("luigi.cfg", f"[repos]\nstore = {top}/store\n")
        project.data = lambda line, ok=True: project.greenpipe("data", *line.split(), ok=ok)
        return project

    yield become
    shutil.rmtree(top)


@pytest.mark.server
def test_members_of_a_group_take_turns_whatever_their_umask(member):
    first, second, outsider = member(61001, 0o077), member(61002, 0o022), member(61003, 0o022, groups=())
    first.write("up.json", json.dumps(spec()))
    for project in (first, second):
        project.write("large", "x" * 300_000)
    first.data("create repo raw")
    first.data("create pipeline -f up.json")
    first.data("put file raw@master:a -f large")
    assert "must be in that group" in first.data("share 61009", ok=False).text
    first.data(f"share {GROUP}")
    second.data("put file raw@master:b -f large")
    first.write("large", "y" * 300_000)
    first.data("put file raw@master:c -f large")
    assert second.data("get file up@master:c").stdout == "Y" * 300_000
    authors = [json.loads(line)["author"] for line in second.data("list commit raw --raw").stdout.splitlines()]
    assert authors == ["user61001", "user61002", "user61001"]
    for line in ("delete commit raw@master", "garbage-collect", "fsck"):
        second.data(line)
    assert "Permission denied" in outsider.data("list repo", ok=False).text
    store = first.path.with_name("store")
    assert {(path.stat().st_gid, path.stat().st_mode & 0o040) for path in store.rglob("*")} == {(GROUP, 0o040)}


@pytest.mark.parametrize(
    ("kind", "options", "reach"),
    [
        ("nfs4", "rw,hard,local_lock=none", Reach.EVERY_HOST),
        ("nfs", "rw,nolock,local_lock=all", Reach.THIS_HOST),
        ("nfs4", "rw,local_lock=posix", Reach.THIS_HOST),
        ("lustre", "rw,flock,lazystatfs", Reach.EVERY_HOST),
        ("lustre", "rw,localflock", Reach.THIS_HOST),
        ("fuse.sshfs", "rw", Reach.UNKNOWN),
    ],
)
def test_how_far_locks_hold(kind, options, reach):
    assert locks.reach_on(kind, options.split(",")) is reach


@pytest.mark.parametrize(
    ("ours", "theirs", "is_held", "allowed"),
    [
        ("shared", "shared", False, True),
        ("unknown", "unknown", True, True),
        ("unknown", "shared", False, False),
        ("shared", "local", False, False),
        ("local", "local", True, False),
    ],
)
def test_another_host_is_allowed_only_if_its_locks_show(data, project, monkeypatch, ours, theirs, is_held, allowed):
    monkeypatch.setattr(locks, "reach_in", lambda folder: Reach(ours))
    monkeypatch.setattr(locks, "_PATIENCE", 0)
    note = project.write(f"repo-store/locks/hosts/elsewhere,{theirs},1", "")
    project.write(f"repo-store/locks/hosts/{os.uname().nodename},{ours},killed", "")
    with open(note) as file:
        if is_held:
            fcntl.flock(file, fcntl.LOCK_EX)
        message = data.put("raw@master:a", "a", ok=allowed)
    assert allowed or "elsewhere is using the store" in message
    assert list(note.parent.iterdir()) == [note]


@pytest.mark.long
def test_a_file_system_without_locks_is_refused(data, monkeypatch):
    def absent(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(locks, "reach_in", lambda folder: Reach.EVERY_HOST)
    monkeypatch.setattr(fcntl, "flock", absent)
    for line in ("list repo", "--store new create repo raw"):
        assert "a file system that has no locks" in data(line, ok=False)


HOLD = "from contrib.repos import Store; store = Store(); store.db; open('held', 'w'); open(0).read()"


@pytest.mark.server
def test_hosts_whose_locks_are_their_own_take_turns(service):
    with hosts_project(service) as project:
        project.write("a", "a")
        project.write("flow.py", "import luigi, contrib\nclass Other(luigi.WrapperTask): pass")
        project.greenpipe("data", "create", "repo", "raw")
        holder = project.start("python", "-c", HOLD, stdin=subprocess.PIPE)
        wait_for((project / "held").exists)
        project.host = "login2"
        put = ("data", "put", "file", "raw@master", "-f", "a")
        assert "login1 is using the store" in project.greenpipe(*put, ok=False).text
        project.luigi("Other", module="flow")
        holder.process.stdin.close()
        holder.wait()
        project.greenpipe(*put)
        project.host = "login1"
        assert project.greenpipe("data", "get", "file", "raw@master:a").stdout == "a"


@pytest.mark.server
def test_datums_run_on_nodes_whose_locks_are_their_own(service):
    with hosts_project(service) as project:
        project.write("step.sh", 'cat "$in"/* > "$PFS_OUT/$(hostname)-old"')
        project.write("up.json", json.dumps(spec(script="sh step.sh", input=pfs("raw", "/", name="in"))))
        project.write("d/large", "x" * 300_000)
        project.write("d/small", "y")
        create = "greenpipe data create repo raw; greenpipe data put file raw@master:/ -r -f d"
        project.run("sh", "-ec", f"{create}; greenpipe data create pipeline -f up.json --cluster ssh")
        project.write("next", project.read("step.sh").replace("old", "new")).rename(project / "step.sh")
        project.greenpipe("data", "run", "--cluster", "ssh")
        project.host = "login2"
        assert project.greenpipe("data", "get", "file", "up@master:node?-new").stdout == "x" * 300_000 + "y"


WRITER = """
import sys
from contrib.repos import Store
for number in range(30):
    with Store() as store:
        store.put_file(f"raw@master:{sys.argv[1]}{number}", b"x")
"""
ON_NFS = """
on login1 'greenpipe data create repo raw'
on login1 'python $HERE/writer.py a' & first=$!
on login2 'python $HERE/writer.py b'
wait $first
on node1 'greenpipe data fsck; greenpipe data list file raw@master --raw | wc -l'
"""


@pytest.mark.server
def test_two_hosts_write_at_once_on_real_nfs(service, project):
    service("nfs")
    project.write("writer.py", WRITER)
    script = project.write("script", ON_NFS)
    assert project.run(SCRIPTS / "nfs", "run", script).stdout.split("\n")[-3:-1] == ["No errors found.", "60"]
