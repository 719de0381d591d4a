"""Which edits count as a change of a task's code."""

import pytest

PRINT = """
    {imports}

    class Show(Step):
        def run(self):
            {inside}
            write(self.output(), {value})
"""
TWO = "def one():\n    return 1\n\ndef other():\n    return 7\n"

# name: (files, imports, first line of run, expression that gives 1)
REACHED = {
    "module attribute": ({"h.py": TWO}, "import h", "pass", "h.one()"),
    "renamed import": ({"h.py": TWO}, "from h import one as f", "pass", "f()"),
    "star import": ({"h.py": TWO}, "from h import *", "pass", "one()"),
    "import in run": ({"h.py": TWO}, "", "import h as g", "g.one()"),
    "re-export": ({"p/__init__.py": "from .h import one\n", "p/h.py": TWO}, "", "import p", "p.one()"),
    "namespace package": ({"p/q/h.py": TWO}, "", "import p.q.h", "p.q.h.one()"),
    "relative lazy import": (
        {"p/__init__.py": "", "p/a.py": "def f():\n    from . import h\n    return h.one()\n", "p/h.py": TWO},
        *("from p.a import f", "pass", "f()"),
    ),
    "package that imports itself": (
        {"p/__init__.py": "from . import h\nfrom p import h\nimport p.h as h\n", "p/h.py": TWO},
        *("import p", "pass", "p.h.one()"),
    ),
    "method": ({"h.py": "class K:\n    def m(self):\n        return 1\n"}, "import h", "pass", "h.K().m()"),
    "default argument": ({"h.py": TWO + "def f(g=one):\n    return g()\n"}, "", "import h", "h.f()"),
    "mutated table": ({"h.py": TWO + "T = {}\nT['a'] = one\n"}, "", "import h", "h.T['a']()"),
    "registry": (
        {"h.py": "T = []\ndef add(f):\n    T.append(f)\n@add\ndef one():\n    return 1\n"},
        *("", "import h", "h.T[0]()"),
    ),
    "side effect": (
        {"h.py": TWO + "import os\nos.environ['V'] = str(one())\n"},
        *("", "import h", "os.environ['V']"),
    ),
    "getattr": ({"h.py": TWO}, "import h", "pass", "getattr(h, 'o' + 'ne')()"),
    "import by name": ({"h.py": TWO}, "import importlib", "pass", "importlib.import_module('H'.lower()).one()"),
    "changed sys.path": ({"lib/h.py": TWO}, "import sys", "sys.path.append('lib'); import h", "h.one()"),
    "file read at import": ({"h.txt": "return 1"}, "V = open('h.txt').read()[-1]", "pass", "V"),
    "attribute of another task": (
        {"h.py": "import contrib\nclass Up(contrib.Task):\n    def size(self):\n        return 1\n"},
        *("from h import Up", "pass", "Up().size()"),
    ),
    "subprocess": (
        {"s.py": "import h\nprint(h.one(), end='')\n", "h.py": TWO},
        *("import subprocess", "pass", "subprocess.check_output(['python', 's.py'], text=True)"),
    ),
    "python -m": (
        {"p/__init__.py": "", "p/s.py": "from . import h\nprint(h.one(), end='')\n", "p/h.py": TWO},
        *("", "self.shell('python -m p.s > {output}')", "read(self.output())"),
    ),
    "script in another folder": (
        {"src/s.py": TWO + "print(one(), end='')"},
        *("", "self.shell('cd src && python s.py > {output}')", "read(self.output())"),
    ),
    "python -c": (
        {"h.py": TWO},
        *("", """self.shell("python -c 'import h; print(h.one(), end=str())' > {output}")""", "read(self.output())"),
    ),
    "script's own search path": (
        {"s.py": "import sys\nsys.path.append('common')\nimport h\nprint(h.one(), end='')", "common/h.py": TWO},
        *("", "self.shell('python s.py > {output}')", "read(self.output())"),
    ),
    "header": (
        {"m.c": '#include "h.h"\n', "h.h": "#define V return 1"},
        *("", "self.shell('cat m.c *.h | tail -c1 > {output}')", "read(self.output())"),
    ),
    "settings file in a command": (
        {"c.yml": "v: return 1"},
        *("", "self.shell('tail -c1 c.yml > {output}')", "read(self.output())"),
    ),
    "file opened in run": ({"c.json": '"return 1"'}, "import json", "pass", "json.load(open('c.' + 'json'))[-1]"),
    "run_path": ({"h.py": TWO}, "import runpy", "pass", "runpy.run_path('h' + '.p' + 'y')['one']()"),
    "config in an opaque object": (
        {"c.yml": "v: return 1"},
        *("import operator; G = operator.itemgetter(load_config('c.yml')['v'][-1])", "pass", "G({'1': 1, '2': 2})"),
    ),
    "config in a statement": (
        {"c.yml": "v: return 1"},
        *("os.environ['V'] = load_config('c.yml')['v'][-1]", "pass", "os.environ['V']"),
    ),
    "config in a pool": (
        {"c.yml": "v: return 1", "h.py": "import contrib\ndef f(): return contrib.load_config('c.yml')['v'][-1]"},
        *("import h, multiprocessing", "pass", "multiprocessing.Pool(1).apply(h.f)"),
    ),
    "ini file read at import": (
        {"c.ini": "[a]\nv = return 1"},
        *("import configparser; INI = configparser.ConfigParser(); INI.read('c.ini')", "pass", "INI['a']['v'][-1]"),
    ),
    "luigi.Config imported late": (
        {"luigi.cfg": "[cuts]\nv = return 1", "h.py": "import luigi\nclass cuts(luigi.Config): v = luigi.Parameter()"},
        *("", "import h", "h.cuts().v[-1]"),
    ),
    "sourced script": (
        {"bin/s.sh": '. "$(dirname "$0")/h.sh"\none || printf $?\n', "bin/h.sh": "one() { return 1; }\n"},
        *("", "self.shell('bash {s} > {output}', s='bin/' + 's' + '.s' + 'h')", "read(self.output())"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", REACHED)
def test_an_edit_is_seen_through(flow, way):
    files, imports, inside, value = REACHED[way]
    project = flow.project
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    for name, text in files.items():
        project.write(name, text)
    flow.define(PRINT.format(imports=imports, inside=inside, value=value))
    flow.run("Show")
    assert project.read("out/Show") == "1"
    project.edit(next(name for name, text in files.items() if "return 1" in text), "return 1", "return 2")
    flow.run("Show")
    assert project.read("out/Show") == "2"


def test_cosmetic_and_unrelated_edits_rerun_nothing(flow):
    project = flow.project
    project.write("h.py", TWO)
    project.write("s.py", "import h\nprint(h.one())\n")
    flow.define("""
        import h

        class Up(Step):
            def run(self):
                write(self.output(), "up")

        class Show(Step):
            cpus, memory = 1, "1GB"

            def requires(self):
                return Up()

            def run(self):
                self.shell("python s.py {n} > {output}", n=h.one())
    """)
    flow.run("Show")
    project.write(
        "h.py", '"""Words."""\nimport json\n\ndef other(): return 8\n\ndef one():\n  "Why."\n  return (1)  # ok\n'
    )
    project.edit("s.py", "import h", "# A comment.\nimport h")
    project.edit("flow.py", 'cpus, memory = 1, "1GB"', 'cpus = 2\n    walltime = "1h"\n    priority = 3')
    assert flow.ran("Show") == set()
    project.edit("flow.py", '"up"', '"u" + "p"')
    assert flow.ran("Show") == {"Up()"}


def test_listed_code_counts(flow):
    flow.project.write("macros/a.C", "1")
    flow.define("""
        class Show(Step):
            code = ["macros/*.C"]

            def run(self):
                write(self.output(), len(os.listdir("macros")))
    """)
    flow.run("Show")
    flow.project.write("macros/b.C", "2")
    assert "macros/*.C changed" in flow.run("Show", "--dry-run").stdout


def test_a_library_upgrade_reruns_only_its_users(flow):
    project = flow.project
    project.write("site-packages/numbers9/__init__.py", "ONE = 1\n")
    project.write("site-packages/Numbers_Nine-1.0.dist-info/RECORD", "numbers9/__init__.py,,\n")
    project.env["PYTHONPATH"] += f":{project / 'site-packages'}"
    flow.define("""
        import numbers9

        class Up(Step):
            def run(self):
                write(self.output(), "up")

        class Show(Step):
            def requires(self):
                return Up()

            def run(self):
                write(self.output(), numbers9.ONE)
    """)
    flow.run("Show")
    (project / "site-packages/Numbers_Nine-1.0.dist-info").rename(project / "site-packages/Numbers_Nine-1.1.dist-info")
    assert flow.ran("Show") == {"Show()"}


def test_luigi_config_and_environment_constants_count(flow):
    flow.define("""
        class cuts(luigi.Config):
            low = luigi.IntParameter(default=1)

        class Show(Step):
            high = os.environ["HIGH"]

            def run(self):
                write(self.output(), f"{cuts().low} {self.high}")
    """)
    for high, flags, expected in (("5", [], "1 5"), ("5", ["--cuts-low", 2], "2 5"), ("6", ["--cuts-low", 2], "2 6")):
        flow.project.env["HIGH"] = high
        flow.run("Show", *flags)
        assert flow.project.read("out/Show") == expected


@pytest.mark.parametrize(
    "cache",
    [
        "@functools.cache\ndef cut():\n    return load_config('c.yml')['cut']",
        "T = {}\ndef cut():\n    if not T:\n        T[0] = load_config('c.yml')['cut']\n    return T[0]",
        "_T = {}\ndef cut():\n    table = _T\n    if not _T: table[0] = load_config('c.yml')['cut']\n    return _T[0]",
        "class K:\n    v = 0\n    @classmethod\n    def get(cls):\n"
        "        cls.v = cls.v or load_config('c.yml')['cut']\n"
        "        return cls.v\ncut = K.get",
        "V = load_config('c.yml')['cut']\ndef cut():\n    return V",
    ],
)
def test_config_cached_in_a_warm_process_still_counts_for_every_task(flow, cache):
    flow.project.write("h.py", f"import functools\nfrom contrib import load_config\n{cache}\n")
    flow.define("""
        class Show(Step):
            index = luigi.IntParameter()

            def run(self):
                import h

                write(self.output(), h.cut())

        class All(luigi.WrapperTask):
            def requires(self):
                return [Show(index) for index in range(3)]
    """)
    for cut in "12":
        flow.project.write("c.yml", f"cut: {cut}")
        flow.run("All", "--workers", 1)
        assert [flow.project.read(f"out/Show-{index}") for index in range(3)] == [cut] * 3


def test_old_code_in_a_long_lived_process_gets_no_credit(flow):
    flow.project.write("h.py", TWO)
    flow.define(PRINT.format(imports="import h", inside="pass", value="h.one()"))
    flow.project.write(
        "session.py",
        """
        import luigi, flow, pathlib
        assert luigi.build([flow.Show()])
        pathlib.Path("h.py").write_text("def one():\\n    return 22\\n")
        assert not luigi.build([flow.Show()])
        """,
    )
    assert "h.py has changed since Python loaded it" in flow.project.run("python", "session.py").stderr
    flow.run("Show")
    assert flow.project.read("out/Show") == "22"


def test_a_stale_pyc_gets_no_credit(flow):
    import os

    project = flow.project
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    written = project.write("h.py", TWO).stat()
    flow.define(PRINT.format(imports="import h", inside="pass", value="h.one()"))
    flow.run("Show")
    project.edit("h.py", "return 1", "return 2")
    os.utime(project / "h.py", ns=(written.st_atime_ns, written.st_mtime_ns))
    flow.run("Show")
    assert project.read("out/Show") == "2"


@pytest.mark.slow
def test_scripts_that_tasks_write_and_data_after_dash_f_are_not_code(flow):
    flow.define("""
        class Script(Task):
            def output(self):
                return temporary("made.sh")

            def run(self):
                write(self.output(), "echo made")

        class Show(Step):
            def requires(self):
                return Script()

            def run(self):
                own = Path(self.scratch(), "own.sh")
                own.write_text("echo own")
                self.shell("test -f data; (bash {input}; bash {own}; sed -n -f rules data) > {output}", own=own)
    """)
    flow.project.write("data", "a\n")
    flow.project.write("rules", "s/a/b/p")
    assert flow.ran("Show") == {"Script()", "Show()"}
    assert flow.ran("Show") == set()
    flow.project.write("rules", "s/a/c/p")
    flow.run("Show")
    assert flow.project.read("out/Show").split() == ["made", "own", "c"]


def test_a_global_set_by_the_main_block_counts(flow):
    flow.define("""
        import sys

        class Show(Step):
            def run(self):
                write(self.output(), WORD)

        if __name__ == "__main__":
            WORD = sys.argv[1]
            luigi.build([Show()])
    """)
    for word in ("one", "two"):
        flow.project.run("python", "flow.py", word)
        assert flow.project.read("out/Show") == word


def test_a_script_that_a_task_writes_at_a_fixed_name_runs_as_written(flow):
    flow.define("""
        class Say(Step):
            word = luigi.Parameter()

            def run(self):
                Path("job.sh").write_text(f"echo {self.word}")
                Path("job.yml").write_text(f"word: {self.word}")
                self.shell("echo echo {word} > more.sh; (bash job.sh; bash more.sh; echo {again}) > {output}",
                           again=load_config("job.yml")["word"])

        class All(luigi.WrapperTask):
            def requires(self):
                return [Say("a"), Say("b")]
    """)
    flow.run("Say", "--word", "first")
    flow.run("All", "--workers", 1)
    assert [flow.project.read(f"out/Say-{word}").split() for word in "ab"] == [["a"] * 3, ["b"] * 3]
    assert flow.ran("All") == set()


def test_a_task_depends_only_on_its_own_key_whatever_it_stores_locally(flow):
    flow.project.write("c.yml", "{0: a, 1: b}")
    flow.define("""
        COLOURS = {"a": "red"}

        class Show(Step):
            index = luigi.IntParameter()

            def run(self):
                row = {}
                self.word = row["word"] = load_config("c.yml")[self.index]
                write(self.output(), COLOURS.get(self.word))

        class All(luigi.WrapperTask):
            def requires(self):
                return [Show(0), Show(1)]
    """)
    flow.run("All", "--workers", 1)
    for index, old in enumerate("ab"):
        flow.project.edit("c.yml", old, "x")
        assert flow.ran("All", "--workers", 1) == {f"Show(index={index})"}
