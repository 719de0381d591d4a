"""A small study with results, a failure, secrets and markup in its names, for the tests of the page and the report."""

MARKUP = "</script><img src=x onerror=document.title='run'>é"
PICTURE = (
    "<svg xmlns='http://www.w3.org/2000/svg' width='90' height='40'><script>top.document.title='run'</script></svg>"
)
STUDY = """
    cuts: {low: pt > 417, high: 2}
    bins: 5071
    access: {api_token: hidden_token, blinding_offset: 0.7351, site: cern}
    exclude: []
"""
FLOW = f"""
    class Select(Step):
        index = luigi.IntParameter()
        memory, walltime = "2GB", "30m"

        def requires(self):
            return File(f"raw/{{self.index}}")

        def run(self):
            print("in the log: hidden_yield")
            self.announce("announced: hidden_yield")
            study = load_config("study.yml")
            write(self.output(), [study["cuts"]["low"], study["access"].plain(), read(self.input())])

    class Selections(luigi.WrapperTask):
        def requires(self):
            excluded = load_config("study.yml")["exclude"]
            return [Select(int(name)) for name in sorted(os.listdir("raw")) if int(name) not in excluded]

    class Table(Task):
        digits = luigi.IntParameter(default=1)

        def requires(self):
            return Selections()

        def derived_settings(self):
            return {{"bins": load_config("study.yml").peek()["bins"]}}

        def output(self):
            return luigi.LocalTarget("results/table é.tsv")

        def run(self):
            write(self.output(), "name\\tvalue\\n" + {MARKUP!r} + "\\t1.5082\\n")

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


def prepare(flow):
    flow.define(FLOW)
    flow.project.write("study.yml", STUDY)
    for index in range(3):
        flow.project.write(f"raw/{index}", f"raw: hidden_yield {index}")
    return flow
