"""The usual first pipeline, on the real bwa, samtools and bcftools, by a user who declares as little as possible."""

import random
import shutil

import pytest

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["bwa", "samtools", "bcftools"])), reason="run `scripts/services/tools install`"
)
FLOW = """
    from contrib import in_place, load_table

    SAMPLES = load_table("samples.csv", "sample")

    class Index(Task):
        def requires(self):
            return File("genome.fa")

        def output(self):
            return [in_place("genome.fa.bwt"), in_place("genome.fa.fai")]

        def run(self):
            self.shell("bwa index {input}; samtools faidx {input}")

    class Align(Task):
        sample = luigi.Parameter()

        def requires(self):
            return Index()

        def output(self):
            return luigi.LocalTarget(f"sorted/{self.sample}.bam")

        def run(self):
            reads = SAMPLES[self.sample]["reads"]
            self.shell("bwa mem genome.fa {reads} | samtools sort -o {output}; samtools index {output}", reads=reads)

    class Call(Task):
        def requires(self):
            return [Align(sample) for sample in SAMPLES]

        def output(self):
            return luigi.LocalTarget("calls.vcf")

        def run(self):
            self.shell("bcftools mpileup -f genome.fa {input} | bcftools call -mv > {output}")
"""
GENOME = "".join(random.Random(1).choices("ACGT", k=3000))


def write_reads(project, name, variant):
    changed = GENOME[: variant - 1] + "CGTA"["ACGT".index(GENOME[variant - 1])] + GENOME[variant:]
    reads = (f"@{start}\n{changed[start : start + 100]}\n+\n{'I' * 100}\n" for start in range(0, 2900, 5))
    project.write(f"{name}.fq", "".join(reads))


def called(project):
    return [int(line.split()[1]) for line in project.read("calls.vcf").splitlines() if line[0] != "#"]


@pytest.mark.slow
def test_each_change_reruns_what_it_touches(flow):
    project = flow.project
    flow.define(FLOW)
    project.write("genome.fa", f">one\n{GENOME}\n")
    project.write("samples.csv", "Our cohort\n\nSample;Reads;note\nA;a.fq;\n")
    write_reads(project, "a", 500)
    flow.run("Call")
    assert called(project) == [500]

    project.write("samples.csv", "sample,Reads,note\nA,a.fq,new\nB,b.fq,\n")
    write_reads(project, "b", 1500)
    assert flow.ran("Call") == {"Align(sample=B)", "Call()"}
    write_reads(project, "a", 700)
    assert flow.ran("Call") == {"Align(sample=A)", "Call()"}
    assert called(project) == [700, 1500]

    (project / "sorted/A.bam.bai").unlink()
    assert flow.ran("Call") == {"Align(sample=A)"}, "the same bytes again, although the header has the output's path"
    project.write("genome.fa.sa", "another genome's")
    assert flow.ran("Call") == {"Index()"}
    assert flow.ran("Call") == set()
    assert not flow.staged()
