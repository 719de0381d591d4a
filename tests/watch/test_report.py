"""`greenpipe report`."""

import base64
import collections
import html
import json
import random
import re

import pytest

from contrib.digests import digest_of
from contrib.engine.base.masking import masked_urls
from contrib.engine.base.resources import parse_duration, parse_memory
from contrib.engine.state.journal import Failure, Journal, Record, Run, Usage
from contrib.watch.report import timeline
from contrib.watch.report.previews import Previewer
from contrib.watch.report.provenance import Ledger
from contrib.watch.report.resource_advice import demands

MARKUP = "</script><img src=x onerror=document.title='run'>é"
PICTURE = (
    "<svg xmlns='http://www.w3.org/2000/svg' width='90' height='40'><script>top.document.title='run'</script></svg>"
)
FLOW = f"""
    class Select(Step):
        index = luigi.IntParameter()
        memory, walltime = "2GB", "30m"

        def requires(self):
            return File(f"raw/{{self.index}}")

        def run(self):
            print("in the log: hidden_yield")
            self.announce("announced: hidden_yield")
            write(self.output(), [load_config("study.yml")["cuts"]["low"], read(self.input())])

    class Selections(luigi.WrapperTask):
        def requires(self):
            return [Select(index) for index in range(3)]

    class Table(Task):
        def requires(self):
            return Selections()

        def derived_settings(self):
            return {{"bins": load_config("study.yml").peek()["bins"]}}

        def output(self):
            return luigi.LocalTarget("results/table é.tsv")

        def run(self):
            write(self.output(), "name\\tvalue\\n" + {MARKUP!r} + "\\t1.5\\n")

    class Plot(Task):
        def output(self):
            return directory("results/plots")

        def run(self):
            Path(self.output().path, "plot.svg").write_text({PICTURE!r})

    class Bad(Step):
        note = luigi.Parameter()

        def run(self):
            print("in the log: hidden_yield")
            raise ValueError(self.note)

    class Never(Step):
        def requires(self):
            return Bad({MARKUP!r})

        def run(self):
            write(self.output(), "")

    class Everything(luigi.WrapperTask):
        def requires(self):
            return Table(), Plot(), Never()
"""


@pytest.fixture
def study(flow):
    flow.define(FLOW)
    flow.project.write("study.yml", "cuts: {low: hidden_yield, high: 2}\nbins: 50\n")
    for index in range(4):
        flow.project.write(f"raw/{index}", f"raw: hidden_yield {index}")
    flow.run("Everything", ok=False)
    return flow


def report(project, *flags):
    project.greenpipe("report", *flags)
    return project.read("report.html")


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def section(text, name):
    return words(re.search(rf'<section id="{name}">(.*?)</section>', text, re.S)[1])


def results(text):
    found = re.findall(r'<article class="result[^>]*>\s*<h3>(.*?)</h3>(.*?)</article>', text, re.S)
    return {html.unescape(name): words(body) for name, body in found}


def test_it_holds_the_graph_failures_results_and_their_provenance(study):
    study.project.write("results/notes.txt", "typed in")
    text = report(study.project)
    stages = section(text, "stages")
    assert all(box in stages for box in ("Select 3 done", "Bad 1 failed", "Never 1 not run"))
    assert f"ValueError: {MARKUP}" in section(text, "failures")
    assert re.search(r"Select 3 .* / 30 min \d+ MB / 2.0 GB", section(text, "resources"))
    assert "Select(index=2)" in section(text, "timeline")
    assert base64.b64encode(PICTURE.encode()).decode() in text
    shown = results(text)
    assert "Made by Plot()" in shown["results/plots/plot.svg"]
    assert shown["results/notes.txt"] == "No task on record made this file. typed in"
    records = Journal(str(study.project / ".greenpipe")).records
    table, select = shown["results/table é.tsv"], records["Select(index=1)"]
    assert table.startswith(f"name value {MARKUP} 1.5 Provenance Made by Table()")
    assert f"Select 3 {select.code[:12]} study.yml : cuts.low 3 inputs" in table
    assert f"raw/1 {select.inputs[0][1][:12]}" in table
    assert "flow.Select" in section(text, "code")
    assert "<img src=x" not in text
    assert not re.search(r'(src|href)="(?!data:|#)', text)


def test_it_shows_the_contents_of_nothing_outside_the_results_folder(study):
    study.run("Select", "--index", "3")
    text = report(study.project)
    assert "Made by Select(index=3)" in results(text)["out/Select-3"]
    assert "hidden_yield" not in text
    assert "settings : bins" in results(text)["results/table é.tsv"]
    assert digest_of(50)[:12] not in text
    assert digest_of("hidden_yield")[:12] not in text
    assert "in the log: hidden_yield" in report(study.project, "--logs")


@pytest.mark.parametrize(
    ("file", "old", "new", "warning"),
    [
        ("study.yml", "high: 2", "high: 3", None),
        ("study.yml", "hidden_yield", "1", "study.yml: cuts.low changed"),
        ("study.yml", "50", "60", "Table(): setting bins has changed"),
        ("raw/1", "raw", "new", "Select(index=1): its input raw/1 has changed"),
        ("flow.py", "announced", "said", "flow.Select.run has changed"),
        ("results/table é.tsv", "1.5", "2.5", "has been changed since its task made it"),
    ],
)
def test_a_result_that_is_out_of_date_says_so(study, file, old, new, warning):
    study.project.edit(file, old, new)
    text = report(study.project)
    assert text.count('class="warning"') == bool(warning)
    assert (warning or "") in results(text)["results/table é.tsv"]


def test_a_result_is_not_credited_to_inputs_made_after_it(study):
    study.project.write("raw/1", "new")
    study.run("Select", "--index", "1")
    study.project.write("flow.py", "def (")
    text = report(study.project)
    table = results(text)["results/table é.tsv"]
    assert "its input out/Select-1 has been made again" in table
    assert "raw/0" in table
    assert "raw/1" not in table
    assert "could not be loaded, and so not compared" in section(text, "results")


@pytest.mark.slow
@pytest.mark.parametrize("between", ["Wrapper", "Outer", "Many", "Silent"])
def test_a_reader_that_was_left_behind_is_out_of_date(flow, between):
    flow.define(f"""
        class Many(Task):
            def requires(self):
                return File("raw")

            def output(self):
                return [luigi.LocalTarget(f"parts/{{number}}") for number in range(40)]

            def run(self):
                for part in self.output():
                    write(part, read(self.input()))

        class Silent(Many):
            def output(self):
                return []

        class Wrapper(luigi.WrapperTask):
            def requires(self):
                return Many()

        class Outer(luigi.WrapperTask):
            def requires(self):
                return Wrapper(), File("flow.py")

        class Reader(Step):
            name = luigi.Parameter()

            def requires(self):
                return {between}()

            def run(self):
                write(self.output(), "")
    """)
    for name in ("old", "new"):
        flow.project.write("raw", name)
        flow.run("Reader", "--name", name)
    shown = results(report(flow.project))
    assert f"its input {between}() has been made again" in shown["out/Reader-old"]
    assert "Out of date" not in shown["out/Reader-new"]
    assert re.search(r"inputs? Digest (flow.py \w+ )?raw", shown["out/Reader-new"])


def test_each_request_is_judged_by_its_own_module_and_keeps_its_missing_inputs(study):
    (study.project / "raw/3").rename(study.project / "kept")
    study.run("Select", "--index", "3", ok=False)
    study.project.write("other.py", study.project.read("flow.py").replace("announced", "said"))
    study.project.luigi("Select", "--index", "9", module="other", ok=False)
    study.run("Plot", "--force-all")
    text = report(study.project)
    assert "raw/3 does not exist" in section(text, "failures")
    assert "File 1 missing" in section(text, "stages")
    assert 'class="warning"' not in text


def test_a_results_folder_that_holds_the_project_gives_no_config_away(study):
    study.project.write("luigi.cfg", "[paths]\nresults = .\n")
    assert "hidden_yield" not in report(study.project)


def test_a_lineage_is_every_ancestor_once(tmp_path):
    chance = random.Random(6)
    for _ in range(10):
        journal, expected = Journal(str(tmp_path)), {}
        for number in range(120):
            above = chance.sample(list(journal.records.values()), min(number, chance.choice([0, 1, 1, 2, 30])))
            inputs = [(f"raw/{number}", "0"), *(other.outputs[0] for other in above)]
            journal.add(record := done(chance.choice("ABC"), number, Usage(), inputs))
            expected[record.key] = {(record.family, f"raw/{number}")}.union(*(expected[other.key] for other in above))
        ledger = Ledger(journal)
        for key, task in ledger.tasks.items():
            found = ledger.lineage(task)
            assert [name for name, _ in found.sources] == sorted(name for _, name in expected[key])
            counts = collections.Counter(family for family, _ in expected[key])
            assert sorted((step.family, step.tasks) for step in found.steps) == sorted(counts.items())


def test_masking_leaves_the_table_of_tasks_whole():
    chance, pieces = random.Random(6), ["http://h", ":", "80", "@", '"', "\\", "?token=", "&", "x", "\n"]
    for _ in range(2000):
        row = ["".join(chance.choices(pieces, k=4)) for _ in range(3)]
        assert len(json.loads(masked_urls(json.dumps(row, separators=(",", ":"))))) == 3


def test_thousands_of_files_do_not_crowd_out_the_main_results(flow):
    flow.define(FLOW)
    flow.run("Plot")
    for number in range(500):
        flow.project.write(f"results/a/samples/{number}/counts.tsv", "n\n1\n")
        flow.project.write(f"results/a/{number}.svg", PICTURE)
    flow.project.write("results/a/summary.tsv", "n\n500\n")
    text = report(flow.project)
    assert "200 of 1,002 are shown" in section(text, "results")
    unfolded = results(text.partition("more files: other formats")[0])
    assert {"results/a/summary.tsv", "results/plots/plot.svg"} <= unfolded.keys()
    assert not any("samples" in name for name in unfolded)


def test_it_replaces_only_an_earlier_report(flow):
    assert flow.project.greenpipe("report", ok=False).stderr == "No task has run in this folder.\n"
    flow.define(FLOW)
    flow.run("Plot")
    flow.project.write("mine.html", "mine")
    assert "not an earlier report" in flow.project.greenpipe("report", "-o", "mine.html", ok=False).stderr
    assert flow.project.read("mine.html") == "mine"
    assert flow.project.greenpipe("report", "-o", "results", ok=False).stderr == "results: Is a directory.\n"


def done(family, number, usage, inputs=(), output=None):
    outputs = [(output or f"scratch/{family}/{number}", f"{number:032x}")]
    return Record(f"{family}(index={number})", family, {}, "", {}, list(inputs), outputs, "run", usage)


def test_suggested_requests_cover_what_was_used_without_waste():
    chance = random.Random(6)
    for _ in range(300):
        used = [Usage(1, 10 ** chance.uniform(-2, 5), 0, int(10 ** chance.uniform(7, 11)), cpus=8) for _ in range(3)]
        for usage in used:
            usage.cpu = usage.wall * chance.uniform(0.5, 8)
        (demand,) = demands([done("A", number, usage) for number, usage in enumerate(used)])
        peak, longest = max(usage.peak_memory for usage in used), max(usage.wall for usage in used)
        assert 1.25 * peak <= parse_memory(demand.suggested["memory"]) <= 1.6 * peak + (210 << 20)
        assert 2 * longest <= parse_duration(demand.suggested["walltime"]) <= 3 * longest + 300
        cpus = int(demand.suggested.get("cpus", 8))
        assert all(usage.cpu / usage.wall < cpus + 0.1 for usage in used if usage.wall >= 5)
    stopped = Usage(1, 20, 20, 1 << 20, memory=2 << 30, walltime=3600)
    (demand,) = demands([Failure("A()", "A", "it ran out of memory", "run", stopped)])
    assert demand.suggested == {"memory": "4GB"}


def test_the_area_under_a_timeline_is_the_time_that_its_tasks_took():
    chance = random.Random(6)
    for _ in range(30):
        scale = 10 ** chance.uniform(0, 6)
        used = [
            Usage(1e9 + scale * chance.random(), scale * chance.random() ** 4) for _ in range(chance.randint(1, 300))
        ]
        line = timeline.timeline([done("A", number, usage) for number, usage in enumerate(used)])
        (row,) = line.rows
        area = sum(row.curve) + sum(bar.width for bar in row.bars)
        assert area * line.seconds / timeline.WIDTH == pytest.approx(sum(usage.wall for usage in used), rel=1e-3)
        assert 1 <= len(line.ticks) <= 9


def test_tables_are_cut_short_and_damaged_files_are_survived(tmp_path):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({f"c{n}": [0.25] * 5000 for n in range(15)}), tmp_path / "a.parquet")
    preview = Previewer().of(str(tmp_path / "a.parquet"))
    assert (preview.rows[0][11:], preview.rows[20][0]) == (["c11"], "0.25")
    assert preview.note == "The first 20 of 5,000 rows and 12 of 15 columns."
    (tmp_path / "a.csv").write_bytes(b'\xef\xbb\xbfa,b\r\n\r\n"x,\n1",2\r\n')
    assert Previewer().of(str(tmp_path / "a.csv")).rows == [["a", "b"], ["x,\n1", "2"]]
    chance = random.Random(6)
    for ending in ("csv", "tsv", "parquet", "yml") * 40:
        (file := tmp_path / f"noise.{ending}").write_bytes(
            bytes(chance.choices(b'a,\t"\n\r\0\xff', k=chance.randint(1, 400)))
        )
        preview = Previewer().of(str(file))
        assert len(preview.rows) <= 21
        assert ending != "parquet" or preview.note.startswith("It could not be read")


@pytest.mark.server
def test_in_a_browser_text_stays_text_and_a_result_leads_to_its_inputs(study, page):
    report(study.project, "--logs")
    asked = []
    page.on("request", lambda request: asked.append(request.url.partition(":")[0]))
    page.goto((study.project / "report.html").as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [90]
    table = page.locator(".result", has_text="table é.tsv")
    table.get_by_text("Provenance").click()
    table.get_by_role("link", name="Table()").click()
    page.locator("#task").get_by_role("link", name="Select(index=2)").click()
    page.locator("#task", has_text="raw/2").get_by_text("Config: study.yml: cuts.low").wait_for()
    page.locator("#task").get_by_role("link").first.click()
    page.locator("#code details[open]", has_text="flow.Select").wait_for()
    page.fill("#search", "failed")
    page.locator("#list a", has_text="Bad(").click()
    page.locator("#task", has_text=f"ValueError: {MARKUP}").wait_for()
    assert page.title() == "project: greenpipe report"
    assert set(asked) <= {"file", "data"}
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.server
@pytest.mark.slow
def test_thirty_thousand_tasks_make_a_small_page_in_which_each_can_be_found(project, page):
    journal, inputs = Journal(str(project / ".greenpipe")), []
    for number in range(10_000):
        last = (f"raw/{number}", "0" * 32)
        for stage, family in enumerate(("Select", "Classify", "Weigh")):
            usage = Usage(1e9 + 300 * stage + number / 20, 1 + number % 7, 1, 1 << 27)
            journal.add(record := done(family, number, usage, [last]))
            last = record.outputs[0]
        inputs.append(last)
        if number % 10 == 0:
            journal.add(Failure(f"Check(index={number})", "Check", f"row {number} is empty", "run", usage))
    journal.add(done("Merge", 0, Usage(1e9 + 1200, 30), inputs, "results/merged.txt"))
    journal.add(Run("run", "greenpipe run Merge", [], 1e9, 1e9 + 1230, False))
    journal.flush()
    project.write("results/merged.txt", "")
    text = report(project)
    assert len(text) < 8_000_000
    assert "And 999 more like it" in section(text, "failures")
    assert "10,000 inputs" in results(text)["results/merged.txt"]
    page.goto((project / "report.html").as_uri())
    assert page.locator("*").count() < 2000
    page.fill("#search", "weigh index=9876")
    assert page.inner_text("#found") == "1 of 31,001 tasks."
    page.click("#list a")
    page.locator("#task").get_by_role("link", name="Classify(index=9876)").wait_for()
