"""On real Linux NFS, with caches that last for the whole test. Each boots a small machine of its own."""

import json

import pytest
from support.data import spec
from support.servers import SCRIPTS

pytestmark = [pytest.mark.server, pytest.mark.slow]
TASKS = """
    class Model(Task):
        cluster = "local"

        def output(self):
            return directory("scratch/model")

        def run(self):
            self.shell("echo {value} > {output}/value", value=load_config("config.yml")["value"])

    class Answer(Step):
        def requires(self):
            return Model()

        def run(self):
            self.shell("cat {input}/value > {output}")

    class Copy(Step):
        name = luigi.Parameter(default="input")

        def requires(self):
            return File(f"raw/{self.name}")

        def run(self):
            self.shell("cat {input} > {output}")

    class Held(Step):
        def run(self):
            trace(os.uname().nodename)
            gate("/run/held")
            write(self.output(), os.uname().nodename)

    class Hungry(Step):
        memory = "500MB"

        def run(self):
            self.shell("test -e tried || {{ touch tried; tail /dev/zero || exit 1; }}; echo fed > {output}")
"""
START = """
cp $HERE/flow.py .
printf '[ssh]\\nhosts = node1\\nconfig_file = %s\\n' $SSH_TEST_CONFIG > luigi.cfg
run() { on $1 "greenpipe run --module flow ${*:2}" >&2; }
"""


@pytest.fixture
def on_nfs(flow, service):
    """Run a script on the server. Return the words that it marks with `saw`, and all that it printed."""
    service("nfs")
    flow.define(TASKS)

    def run(script, mount_options=""):
        flow.project.write("steps", f"saw() {{ echo SAW $*; }}\n{START}{script}")
        said = flow.project.run(SCRIPTS / "nfs", "run", flow.project / "steps", mount_options).stdout
        return [line[4:] for line in said.splitlines() if line.startswith("SAW ")], said

    return run


def test_a_node_reads_the_new_folder_and_writes_into_the_new_folder(on_nfs):
    script = """
        echo 'value: 1' > config.yml; run login1 Answer --cluster ssh; saw $(cat out/Answer)
        echo 'value: 2' > config.yml; run login1 Answer --cluster ssh; saw $(cat out/Answer)
        mv out out.old; run login1 Answer --cluster ssh; saw $(cat out/Answer) $(ls -A out.old)
        saw $(ls .greenpipe/spools | grep -c . || true)
    """
    assert on_nfs(script)[0] == ["1", "2", "2 Answer", "0"]


def test_a_login_node_sees_an_input_that_another_has_just_replaced(on_nfs):
    script = """
        mkdir raw; echo v1 > raw/input; run login1 Copy; sleep 3; run login1 Copy
        on login2 'echo v2 > raw/.new; mv raw/.new raw/input'; run login1 Copy; saw $(cat out/Copy-input)
    """
    assert on_nfs(script)[0] == ["v2"]


def test_a_folder_that_is_mounted_late_or_reached_through_a_link_is_seen_as_it_is(on_nfs, project):
    """Sites mount a folder when it is first used, which may be after a run has started."""
    looking = """
        import subprocess
        from contrib.engine.state import file_view

        def size(path):
            file_view.look_again()
            return file_view.fresh_stat(path).st_size

        def shell(text):
            subprocess.run(text, shell=True, check=True)

        size("/mnt")
        shell("mkdir -p a/data b; printf 1 > a/data/file; ln -s ../a/data b/link")
        shell("mount -t nfs4 -o nosharecache,actimeo=600 127.0.0.1:/ /mnt")
        before = size("/mnt/b/link/file")
        shell("mv a/data a/old; mkdir a/data; printf 22 > a/data/file")
        print("SAW", before, size("/mnt/b/link/file"))
    """
    project.write("looking.py", looking)
    assert on_nfs("python -I $HERE/looking.py")[0] == ["1 2"]


def test_a_data_pipeline_is_made_fed_and_run_on_three_hosts(on_nfs, project):
    project.write("up.json", json.dumps(spec(script='(tr a-z A-Z < "$in"; hostname) > "$PFS_OUT/${in##*/}"')))
    script = """
        printf '[Datum]\\ncluster = ssh\\n' >> luigi.cfg
        on login1 "greenpipe data create repo raw && greenpipe data create pipeline -f $HERE/up.json"
        on login2 "hostname | greenpipe data put file raw@master:word"
        saw $(on login1 "greenpipe data get file up@master:word")
    """
    assert on_nfs(script)[0] == ["LOGIN2 node1"]


def test_with_locks_of_one_host_a_second_run_waits_and_repeats_nothing(on_nfs):
    script = """
        touch /run/held.hold
        run login1 Held & until [ -e trace ]; do sleep 0.5; done
        run login2 Held 2> /tmp/second & until grep -qs 'Waiting for' /tmp/second; do sleep 0.5; done
        rm /run/held.hold; wait -n; wait -n; saw $(cat trace out/Held)
    """
    assert on_nfs(script, "local_lock=all")[0] == ["login1 login1"]


@pytest.mark.long
def test_a_kill_by_the_jobs_cgroup_gets_more_memory_though_the_command_only_fails(on_nfs):
    """This needs no NFS, but a kernel of the test's own, whose cgroups it may change.

    The limit is low, because User-Mode Linux may itself kill a process that grows past 256 MB.
    """
    script = """
        mkdir /run/cgroup; mount -t cgroup2 none /run/cgroup; echo +memory > /run/cgroup/cgroup.subtree_control
        mkdir /run/cgroup/job; echo 180M > /run/cgroup/job/memory.max
        on node1 'mount -t sysfs none /sys; mount -t cgroup2 none /sys/fs/cgroup'
        echo 'setup = echo $$ > /sys/fs/cgroup/job/cgroup.procs' >> luigi.cfg
        run login1 Hungry --cluster ssh; saw $(cat out/Hungry)
    """
    seen, said = on_nfs(script)
    assert seen == ["fed"]
    assert "one of its processes ran out of memory; asking for 1000 MB" in said
