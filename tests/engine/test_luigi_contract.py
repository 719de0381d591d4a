"""The private parts of Luigi that contrib.engine.base.luigi_patches.py relies on. If one fails, adapt that module."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import luigi
import luigi.execution_summary
import luigi.retcodes
import luigi.scheduler

import contrib

STOCK = """
import inspect, luigi.interface as interface
from luigi.cmdline_parser import CmdlineParser as Parser
for function in interface._schedule_and_run, Parser._build_parser, Parser._possibly_exit_with_help, Parser.get_task_obj:
    print(*inspect.signature(function).parameters)
"""


def test_the_functions_that_we_replace_keep_their_signatures():
    assert subprocess.check_output([sys.executable, "-c", STOCK], text=True).splitlines() == [
        "tasks worker_scheduler_factory override_defaults",
        "root_task help_all",
        "parser known_args",
        "self",
    ]


MAKE_TASKS = """
import datetime, pickle, luigi
class T(luigi.Task):
    day = luigi.MonthParameter()
    flag = luigi.BoolParameter(positional=False)
    items = luigi.ListParameter(significant=False)
    text = luigi.Parameter(default="x")
day = datetime.date(2020, 3, 9)
for _ in range(2):
    luigi.task_register.Register.clear_instance_cache()
    for task in T(day, [1], "y", flag=1), T(text=["a"], items=[{}], flag=0, day=day), T(day, [1]):
        copy = pickle.loads(pickle.dumps(task))
        print(task, task.task_id, task.param_kwargs, sorted(vars(task).keys() - {"_Task__hash"}), copy in {task})
"""


def test_tasks_are_made_just_as_stock_luigi_makes_them():
    scripts = MAKE_TASKS, "import contrib" + MAKE_TASKS
    stock, ours = (subprocess.check_output([sys.executable, "-Wignore", "-c", text], text=True) for text in scripts)
    assert ours == stock
    assert stock.count("2020-03") >= 6


def test_every_way_in_goes_through_what_we_replace():
    assert "_schedule_and_run(" in inspect.getsource(luigi.interface._run)
    assert "_schedule_and_run(" in inspect.getsource(luigi.interface.build)
    assert "luigi.interface._run(argv)" in inspect.getsource(luigi.retcodes.run_with_retcodes)


def test_the_summary_reads_only_what_we_give_it():
    used = set(re.findall(r"\bworker\.(_\w+)", inspect.getsource(luigi.execution_summary)))
    assert used == {"_add_task_history", "_get_work_response_history", "_scheduled_tasks", "_id"}
    assert "_get_len_of_params(tasks[0]) > 60" in inspect.getsource(luigi.execution_summary._get_str)


def test_a_factory_of_workers_is_refused(capsys):
    assert not luigi.build([contrib.File(__file__)], worker_scheduler_factory=object(), local_scheduler=True)
    assert "`worker_scheduler_factory` cannot be used" in capsys.readouterr().err


def test_no_other_module_uses_a_private_name_of_luigi():
    for file in Path(contrib.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())) if file.name != "luigi_patches.py" else ():
            if isinstance(node, ast.Attribute | ast.ImportFrom):
                assert not re.match(r"(from )?luigi\b.*[. ]_[a-zA-Z]", ast.unparse(node)), file
            assert getattr(node, "id", "") != "_visible_in_registry", file
