"""Plain Luigi keeps working under our worker."""

import signal

import pytest


def test_dates_wrappers_externals_and_dynamic_requirements(flow):
    flow.define("""
        import datetime
        from luigi.util import requires

        class Raw(luigi.ExternalTask):
            def output(self):
                return luigi.LocalTarget("raw")

        class Day(luigi.Task):
            date = luigi.DateParameter()

            def requires(self):
                return Raw()

            def output(self):
                return luigi.LocalTarget(f"days/{self.date}")

            def run(self):
                with self.output().open("w") as file:
                    file.write(str(self.date.day))

        class Sum(luigi.Task):
            span = luigi.DateIntervalParameter()

            def output(self):
                return luigi.LocalTarget("sum")

            def run(self):
                days = yield [Day(date) for date in self.span]
                with self.output().open("w") as file:
                    file.write(str(sum(int(read(day)) for day in days)))

        @requires(Sum)
        class Tell(luigi.Task):
            def run(self):
                trace(read(self.input()))

        class All(luigi.WrapperTask):
            def requires(self):
                yield Tell(luigi.date_interval.Week(2024, 1))
    """)
    flow.project.write("raw", "")
    said = flow.run("All").stderr
    assert flow.trace() == ["28"]
    assert "7 Day(date=2024-01-01...2024-01-07)" in said
    assert "This progress looks :)" in said
    assert "DEBUG" not in said
    assert flow.ran("All") == {"Tell(span=2024-W01)"}


def test_range_tools_see_staleness(flow):
    flow.define("""
        import luigi.tools.range

        class Day(Step):
            date = luigi.DateParameter()

            def run(self):
                write(self.output(), "one")
    """)
    command = "RangeDaily", "--of", "Day", "--start", "2024-01-01", "--stop", "2024-01-03", "--days-back", 100_000
    assert len(flow.ran(*command)) == 2
    flow.project.edit("flow.py", '"one"', '"other"')
    assert len(flow.ran(*command)) == 2
    assert flow.ran(*command) == set()


def test_build_fires_events_in_the_calling_process(flow):
    flow.define("""
        class Good(Step):
            def run(self):
                self.rows = 3
                self.set_progress_percentage(50)
                self.set_status_message("half")
                write(self.output(), "")

        class Bad(luigi.Task):
            def run(self):
                raise KeyError("k")

        class Dies(Step):
            def run(self):
                os._exit(3)

        seen = []
        on = luigi.Task.event_handler
        on(luigi.Event.START)(lambda task: seen.append(f"start {task}"))
        on(luigi.Event.SUCCESS)(lambda task: seen.append(f"success {task.rows} {task.output().exists()}"))
        on(luigi.Event.FAILURE)(lambda task, error: seen.append(f"failure {error!r}"))
        on(luigi.Event.PROCESS_FAILURE)(lambda task, text: seen.append(text))
        on(luigi.Event.DEPENDENCY_PRESENT)(lambda task: seen.append(f"present {task}"))

        if __name__ == "__main__":
            assert not Good().complete()
            assert luigi.build([Good()], local_scheduler=True, workers=1) is True
            assert Good().complete()
            result = luigi.build([Good(), Bad(), Dies()], detailed_summary=True, quiet=True)
            assert result.status is luigi.LuigiStatusCode.FAILED and "2 failed" in result.summary_text
            print(*sorted(seen), sep="\\n")
    """)
    assert flow.project.run("python", "flow.py").stdout.splitlines() == [
        "failure KeyError('k')",
        "its process exited with code 3",
        "present Good()",
        *(f"start {family}()" for family in ("Bad", "Dies", "Good")),
        "success 3 True",
    ]


def test_priority_reaches_what_an_urgent_task_needs(flow):
    flow.define("""
        class Job(Step):
            name = luigi.Parameter()

            @property
            def priority(self):
                return {"urgent": 9, "high": 5, "low": -1}.get(self.name, 0)

            def requires(self):
                return Job("needed") if self.name == "urgent" else []

            def run(self):
                trace(self.name)
                write(self.output(), "")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Job(name) for name in ("low", "usual", "urgent", "high")]
    """)
    flow.run("All", "--workers", 1)
    assert flow.trace() == ["needed", "urgent", "high", "usual", "low"]


@pytest.mark.slow
def test_resources_and_cpus_limit_what_runs_at_once(flow):
    flow.define("""
        class Job(Step):
            index = luigi.IntParameter()

            def run(self):
                trace(f"in {self.threads} {os.environ['OMP_NUM_THREADS']}")
                time.sleep(0.1)
                trace("out")
                write(self.output(), "")

        class Database(Job):
            resources = {"db": 1}

        class Wide(Job):
            cpus = 3

        class Everything(Job):
            cpus = "all"

        class All(luigi.WrapperTask):
            kind = luigi.Parameter()

            def requires(self):
                return [globals()[self.kind](index) for index in range(3)]
    """)
    for kind in ("Database", "Wide", "Everything"):
        flow.run("All", "--kind", kind, "--workers", 4)
    assert flow.trace() == [line for cpus in (1, 3, 4) for line in [f"in {cpus} {cpus}", "out"] * 3]


def test_a_warm_process_is_reused_with_its_folder_and_environment_restored(flow):
    flow.define("""
        class Job(Step):
            index = luigi.IntParameter()

            def run(self):
                trace(f"{os.getpid()} {os.getcwd()} {os.environ.get('LEAK')}")
                write(self.output(), "")
                os.environ["LEAK"] = "yes"
                os.chdir("/")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Job(index) for index in range(3)]
    """)
    flow.run("All", "--workers", 1)
    assert len(flow.trace()) == 3
    assert len(set(flow.trace())) == 1


def test_batch_method_combines_plain_tasks(flow):
    flow.define("""
        class Latest(luigi.Task):
            number = luigi.IntParameter(batch_method=max)

            def complete(self):
                return os.path.exists("trace")

            def run(self):
                trace(self.number)

        class All(luigi.WrapperTask):
            def requires(self):
                return [Latest(number) for number in (1, 5, 3)]
    """)
    flow.run("All")
    assert flow.trace() == ["5"]


MIXED = """
    class Up(Step):
        def requires(self):
            return File("in")

        def run(self):
            write(self.output(), read(self.input())[0])

    class Plain(luigi.Task):
        def requires(self):
            return Up()

        def output(self):
            return luigi.LocalTarget("plain")

        def run(self):
            write(self.output(), read(self.input()))
            gate("plain")
            assert read(self.input()) != "!"
"""


@pytest.mark.slow
def test_a_complete_plain_task_hides_nothing_stale(flow):
    project = flow.project
    flow.define(MIXED)
    project.write("in", "a")
    flow.run("Plain")
    project.write("in", "ab")
    assert flow.ran("Plain") == {"Up()"}
    project.write("in", "b")
    for _ in range(2):
        assert "Remove plain and run again" in flow.run("Plain", ok=False).stderr
    (project / "plain").unlink()
    flow.run("Plain")
    assert project.read("plain") == "b"


@pytest.mark.slow
def test_a_plain_tasks_partial_output_never_counts(flow):
    project = flow.project
    flow.define(MIXED)
    project.write("in", "!")
    flow.run("Plain", ok=False)
    assert not (project / "plain").exists()
    project.write("in", "a")
    running = flow.start_and_hold("plain", "Plain")
    running.process.send_signal(signal.SIGKILL)
    running.wait(ok=False)
    assert "plain may be partial" in flow.run("Plain", ok=False).stderr


def test_finished_plain_tasks_need_neither_their_intermediates_nor_a_beginning(flow):
    flow.define("""
        class Day(luigi.Task):
            number = luigi.IntParameter()

            def requires(self):
                return Day(self.number - 1)

            def output(self):
                return luigi.LocalTarget(f"day{self.number}")

            def run(self):
                write(self.output(), "")
    """)
    flow.project.write("day2", "")
    assert flow.ran("Day", "--number", 4) >= {"Day(number=3)", "Day(number=4)"}
    (flow.project / "day3").unlink()
    assert flow.ran("Day", "--number", 4) == set()


def test_after_orders_without_staleness_and_survives_failure(flow):
    flow.define("""
        class First(Step):
            def run(self):
                time.sleep(0.2)
                trace("first")
                assert os.path.exists("fixed")
                write(self.output(), "")

        class Last(Step):
            def after(self):
                return First()

            def run(self):
                trace("last")
                write(self.output(), "")
    """)
    assert flow.ran("Last", ok=False) == {"Last()"}
    assert flow.trace() == ["first", "last"]
    flow.project.write("fixed", "")
    assert flow.ran("Last") == {"First()"}


@pytest.mark.slow
def test_a_long_chain_and_parameters_named_like_flags(flow):
    flow.define("""
        class Link(Task):
            until = luigi.IntParameter()
            cluster = luigi.Parameter()
            path = luigi.Parameter(default="")
            secret = luigi.Parameter(default="hunter2", visibility=luigi.parameter.ParameterVisibility.PRIVATE)

            def requires(self):
                return self.clone(until=self.until - 1) if self.until else []

            def run(self):
                assert self.secret == "hunter2"
    """)
    assert len(flow.ran("Link", "--until", 1200, "--cluster", "Coma", "--path", "p")) == 1201
    assert "hunter2" not in flow.project.last.text + flow.project.read(".greenpipe/journal")
