"""The plugin in docs/clusters.md, found by entry point, with scripts standing in for PBS."""

import re
from pathlib import Path

COMMANDS = {
    "qsub": 'PBS_JOBID=$$.pbs setsid bash "${@: -1}" >/dev/null 2>&1 </dev/null & echo $! > queue/$$.pbs; echo $$.pbs',
    "qselect": 'for job in $(ls queue); do if kill -0 "$(cat queue/$job)" 2>/dev/null; then echo $job; fi; done',
    "qdel": 'for job; do kill "$(cat queue/$job)"; done',
}


def test_the_documented_plugin_runs_a_graph(flow):
    project, manual = flow.project, (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    project.write("site_pbs.py", re.search(r"```python\n(# site_pbs.py.*?)```", manual, re.DOTALL)[1])
    project.write("site_pbs-1.dist-info/METADATA", "Name: site-pbs\nVersion: 1\n")
    project.write("site_pbs-1.dist-info/entry_points.txt", "[greenpipe.clusters]\npbs = site_pbs:Pbs\n")
    project.write("luigi.cfg", "[pbs]\nsetup = export WORD=hello\n")
    (project / "queue").mkdir()
    for name, script in COMMANDS.items():
        project.write(f"bin/{name}", f"#!/bin/bash\n{script}\n").chmod(0o755)
    project.env["PATH"] += f":{project / 'bin'}"
    flow.define("""
        class Say(Step):
            def run(self):
                self.shell("echo $WORD $PBS_JOBID > {output}")
    """)
    flow.run("Say", "--cluster", "pbs")
    assert re.fullmatch(r"hello \d+\.pbs\n", project.read("out/Say"))
