"""`greenpipe query`, the Query task, and clusters."""

import json
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
from support.clusters import cluster_project
from support.queries import EVENTS, random_events, write_events

from contrib import UserError
from contrib.query import Dataset
from contrib.query.request import parse_query

JETS = "SelectMany(lambda e: e.Jet_pt).Where(lambda pt: pt > 40)"


def test_query_texts_in_each_style_mean_the_same():
    def steps(text):
        request = parse_query(text)
        return [(operator, part.text) for operator, part in request.steps], request.result

    expected = [("Where", "lambda e: e.flag"), ("Select", "x ? 1 : 2")], "Sum"
    assert steps(".Where(lambda e: e.flag)\n.Select(x ? 1 : 2).Sum().value()") == expected
    assert steps("Sum(Select(Where(EventDataset(), 'lambda e: e.flag'), 'x ? 1 : 2'))") == expected
    assert steps("Count(x > 1)") == ([("Where", "x > 1")], "Count")
    assert steps("Sum(Jet_pt) / 2") == ([("Select", "Sum(Jet_pt) / 2")], "")
    assert steps("Select(Sum(Jet_pt)).Max(Count(x))") == ([("Select", "Sum(Jet_pt)"), ("Select", "Count(x)")], "Max")
    assert steps("Where(Any(Jet_pt > 4))") == ([("Where", "Any(Jet_pt > 4)")], "")
    with pytest.raises(UserError, match=r"b\.root: this result needs a name that ends in \.parquet"):
        parse_query("AsParquetFile('a.parquet')").into("b.root")
    with pytest.raises(UserError, match=r"no operator 'Selet' on a dataset. Did you mean 'Select'"):
        parse_query("Where(flag).Selet(x)")


def test_the_command(project):
    write_events(project / "a é.root", EVENTS * 6)
    printed = project.greenpipe("query", "{'n': id, 'pt': Jet_pt}", "a é.root")
    assert [json.loads(line) for line in printed.stdout.splitlines()] == [
        {"n": event["id"], "pt": event["Jet_pt"]} for event in EVENTS * 5
    ]
    assert "first 20 rows" in printed.stderr
    assert project.greenpipe("query", f"{JETS}.Count()", "*.root").stdout == "18\n"
    project.greenpipe("query", JETS, "*.root", "-o", "out/jets.parquet")
    assert pq.read_table(project / "out/jets.parquet")["value"].to_pylist() == [50, 45, 60] * 6
    bars = project.greenpipe("query", f"{JETS}.AsHist(1, 40, 55)", "*.root").stdout
    assert [line.split()[:3] for line in bars.splitlines()] == [["40", "55", "12"], ["55", "inf", "6"]]
    project.greenpipe("query", f"{JETS}.AsHist(1, 40, 55)", "*.root", "-o", "h.json")
    assert json.loads(project.read("h.json"))["result"] == {"edges": [[40, 55]], "values": [12], "variances": [12]}
    assert "Jet_pt float64[]" in " ".join(project.greenpipe("query", "--branches", "a é.root").stdout.split())
    refused = project.greenpipe("query", "Jet_PT", "a é.root", ok=False)
    assert refused.text == "step 1, Select: no branch 'Jet_PT' in a é.root. Did you mean 'Jet_pt'?\n"


def files_read(keys):
    return sorted(name for name in "abc" if any(key.startswith("QueryFile") and f"{name}.root" in key for key in keys))


@pytest.mark.slow
def test_the_task_reads_only_the_files_that_changed(project):
    (project / "in é").mkdir()
    for name, events in {"a": EVENTS[:2], "b": EVENTS[2:]}.items():
        write_events(project / f"in é/{name}.root", events)
    command = ("Query", "--source", "in é/*.root", "--query", JETS)
    assert files_read(project.ran(*command)) == ["a", "b"]
    assert pq.read_table(project / "results/query.parquet")["value"].to_pylist() == [50, 45, 60]
    assert project.ran(*command) == set()
    write_events(project / "in é/c.root", EVENTS[:1])
    (project / "in é/a.root").unlink()
    assert files_read(project.ran(*command)) == ["c"]
    assert pq.read_table(project / "results/query.parquet")["value"].to_pylist() == [45, 60, 50]


@pytest.mark.slow
def test_the_task_writes_a_large_skim_once_and_follows_its_files(project):
    def write(name, first, passing):
        write_events(project / name, {"x": np.arange(first, first + 10_000.0), "ok": np.arange(10_000) < passing})

    write("a.root", 0, 5000)
    write("b.root", 10_000, 3)
    command = ("Query", "--source", "*.root", "--query", "Where(ok)")
    for first in (20_000, 30_000):  # the same events pass, and only their values change
        write("c.root", first, 5000)
        project.luigi(*command)
        found = pq.read_table(project / "results/query.parquet")["x"].to_pylist()
        assert found == [*range(5000), 10_000, 10_001, 10_002, *range(first, first + 5000)]
    assert sum(part.stat().st_size for part in (project / "scratch/query").glob("*/*")) < 5000


@pytest.mark.slow
def test_the_tasks_other_results_and_its_errors(project):
    for name in "ab":
        write_events(project / f"{name}.root")
    project.write("my sets.yml", "data:all: [a.root, b.root]")
    project.write("luigi.cfg", '[query]\nCatalogue = "my sets.yml"\ncache_size = 0 GB # none\n[Query]\ntree = Events\n')
    project.luigi("Query", "--source", "data:all", "--query", f"{JETS}.AsHist(2, 40, 70)", "--to", "out/h.root")
    assert uproot.open(project / "out/h.root")["hist"].values().tolist() == [4, 2]
    project.luigi("Query", "--source", "[ 'b.root', 'a.root' ]", "--query", f"{JETS}.Take(4).Sum()")
    assert json.loads(project.read("results/query.json"))["result"] == 205
    project.luigi("Query", "--source", "data:all", "--query", "Where(flag).AsROOTTTree('out/skim.root', 'T')")
    assert uproot.open(project / "out/skim.root")["T"]["Jet_pt"].array().tolist() == [[50, 20, 35], [45]] * 2
    refused = project.luigi("Query", "--source", "data:all", "--query", "Jet_PT", ok=False).text
    assert (refused.count("Did you mean 'Jet_pt'?"), "Traceback" in refused) == (1, False)


@pytest.mark.server
@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["slurm", "htcondor"])
def test_the_task_on_a_cluster(cluster, service, tmp_path):
    with cluster_project(cluster, service, tmp_path) as project:
        for name in "ab":
            write_events(project / f"{name}.root")
        project.write("luigi.cfg", "[htcondor]\ntransfer = true\n")
        project.luigi("Query", "--source", "*.root", "--query", JETS, "--cluster", cluster)
        assert pq.read_table(project / "results/query.parquet")["value"].to_pylist() == [50, 45, 60] * 2


@pytest.mark.slow
def test_on_a_dask_cluster(project, request):
    import distributed

    events = random_events(8, 90)
    files = [write_events(project / f"{at}.root", events[at : at + 9]) for at in range(0, 90, 9)]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0, "protocol": "tcp://"}
    with distributed.LocalCluster(processes=False, **options) as cluster, distributed.Client(cluster) as client:
        worker = ["--no-nanny", "--no-dashboard", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--nthreads=2"]
        running = project.start(sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *worker)
        request.addfinalizer(running.process.kill)
        client.wait_for_workers(1, timeout=300)
        dataset = Dataset(files, client=client)
        assert dataset.Select("Sum(Jet_pt)").value().tolist() == [sum(event["Jet_pt"]) for event in events]
        assert client.run(lambda: "contrib.query.kernels" in __import__("sys").modules).popitem()[1]
        assert Dataset(files, client=cluster.scheduler_address).Select("id").AsHist(9, 0, 90).value().sum() == 90
        with pytest.raises(UserError, match=r"out of range in event \d+ of"):
            dataset.Select("Jet_pt[0]").value()
