import functools
import json
import os
import shutil
import tempfile

import pytest
from support.clusters import cluster_project
from support.data import UPPER, spec

from contrib.repos import Store

UNMODIFIED = """
echo $(find /pfs -type f) $(find /pfs -type l) $(ls /pfs) $in > /pfs/out/seen
ln -s /pfs/in/a /pfs/out/link
if (echo changed > /pfs/in/a) || touch /pfs/in/new || touch /pfs/new; then exit 1; fi
"""


def assert_an_unmodified_script_runs(store, **transform):
    content = os.urandom(400_000)
    store.put_file("raw@master:a", content)
    (blob,) = (os.path.join(top, name) for top, _, names in os.walk(f"{store.folder}/blobs") for name in names)
    careless = f"if rm '{blob}' || touch '{store.folder}/store.sqlite'; then exit 1; fi"
    store.create_pipeline(spec(script=UNMODIFIED + careless, transform=transform, datum_tries=1))
    assert store.get_file("up@master:seen") == b"/pfs/in/a in out /pfs/in/a\n"
    assert store.get_file("up@master:link") == content
    assert store.fsck() == []


@pytest.mark.server
def test_bubblewrap(store, service):
    service("bubblewrap")
    assert_an_unmodified_script_runs(store)


@pytest.mark.server
def test_each_datum_has_its_own_tmp(data, service, monkeypatch):
    service("bubblewrap")
    with tempfile.TemporaryDirectory(dir="/tmp") as programs:
        os.symlink(shutil.which("cat"), f"{programs}/show")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{programs}")
        scratch = f"{programs}-scratch"
        data.pipeline(spec(script=f'cat "$in" >> {scratch}; show {scratch} > /pfs/out/"${{in##*/}}"'))
        data.put("raw@master:a", "a")
        data.put("raw@master:b", "b")
    assert data.files("up@master") == {"a": "a", "b": "b"}
    assert not os.path.exists(scratch)


@pytest.mark.server
def test_a_library_counts_under_bubblewrap(data, project, service, monkeypatch):
    service("bubblewrap")
    packages = project.path.with_name("site-packages")
    (packages / "words-1.0.dist-info").mkdir(parents=True)
    (packages / "words.py").write_text("WORD = 'old'")
    monkeypatch.setenv("PYTHONPATH", str(packages))
    data.pipeline(spec(script="python3 -Bc 'import words; print(words.WORD)' > /pfs/out/a"))
    data.put("raw@master:a", "a")
    (packages / "words-1.0.dist-info").rename(packages / "words-2.0.dist-info")
    (packages / "words.py").write_text("WORD = 'new'")
    data("run")
    assert data.files("up@master") == {"a": "new\n"}


@pytest.fixture
def images(service, monkeypatch):
    variables = service("containers")
    monkeypatch.setenv("PATH", f"{variables['CONTAINERS_BIN']}:{os.environ['PATH']}")
    return variables


@pytest.mark.server
def test_an_image(store, images):
    assert_an_unmodified_script_runs(store, image=images["TEST_IMAGE"].removeprefix("docker://"))


@pytest.mark.server
def test_a_script_beside_the_spec_runs_in_the_image_which_counts_as_code(data, project, images):
    shutil.copytree(images["TEST_SANDBOX"], "image", symlinks=True)
    project.write("step.sh", 'echo $(cat /etc/marker) $WORD > /pfs/out/a; echo > "$(mktemp)"')
    data.pipeline(spec(transform={"cmd": ["sh", "-e", "step.sh"], "image": "./image", "env": {"WORD": "it's"}}))
    data.put("raw@master:a", "a")
    assert data.files("up@master") == {"a": "test-image it's\n"}
    project.write("image/etc/marker", "rebuilt")
    data("run")
    assert data.files("up@master") == {"a": "rebuilt it's\n"}


def test_without_bubblewrap_only_the_variables_work(data, project, monkeypatch):
    (project / "bin").mkdir()
    for program in ("sh", "tr", "chmod"):
        (project / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(project / "bin"))
    data.pipeline(spec(script=f'{UPPER}; chmod +w "$in"; echo changed > "$in"'))
    data.put("raw@master:a", "a" * 400_000)
    assert data.files("up@master") == {"a": "A" * 400_000}
    assert "bubblewrap is not installed" in data.pipeline(spec("fixed", "for file in /pfs/in/*; do :; done"), ok=False)
    assert data("fsck") == "No errors found.\n"


@pytest.mark.server
@pytest.mark.parametrize("cluster", ["slurm", "ssh"])
def test_datums_and_repo_targets_on_a_cluster(cluster, service, tmp_path):
    with cluster_project(cluster, service, tmp_path) as project, Store(project / "repo-store", defer=True) as store:
        with store.transaction():
            store.create_repo("raw")
            store.create_repo("totals")
            store.put_file("raw@master:a", b"a")
            store.put_file("raw@master:b", b"b")
        document = spec(script=f"{UPPER}; echo ${{SLURM_JOB_ID:+slurm}}${{SSH_CONNECTION:+ssh}}")
        store.create_pipeline(project.write("up.json", json.dumps(document)))
        project.write(
            "flow.py",
            """
            from contrib import File, Task, target

            class Total(Task):
                runs_data_jobs = True

                def requires(self):
                    return File("repo://up@master")

                def output(self):
                    return target("repo://totals@master/all")

                def run(self):
                    self.shell("cat {input}/* > {output}")
            """,
        )
        project.luigi("Total", "--cluster", cluster, module="flow")
        assert store.logs(store.list_jobs()[0].id).split() == [cluster] * 2
        assert store.get_file("totals@master:all") == b"AB"


@pytest.mark.server
@pytest.mark.parametrize("cluster", ["htcondor", "ssh"])
@pytest.mark.long
def test_a_change_to_a_clusters_setup_reprocesses(cluster, service, tmp_path):
    with cluster_project(cluster, service, tmp_path) as project:
        data = functools.partial(project.greenpipe, "data")
        project.write("luigi.cfg", f"[Datum]\ncluster = {cluster}\n[{cluster}]\nsetup = export WORD=one\n")
        project.write("up.json", json.dumps(spec(script='echo $WORD ${_CONDOR_SLOT:+htcondor} > "$PFS_OUT/a"')))
        data("create", "repo", "raw")
        data("put", "file", "raw@master", "-f", "up.json")
        data("create", "pipeline", "-f", "up.json")
        project.edit("luigi.cfg", "one", "two")
        data("run")
        data("run")
        words = [data("get", "file", f"up@master.{number}:a").stdout.split() for number in (1, 2)]
        assert words == [[word, *{cluster} - {"ssh"}] for word in ("one", "two")]
        assert data("list", "job").stdout.count("success") == 2
