"""What every stage has: its analysis, its variation, its place on disk, and care for other people's files."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import luigi
from luigi.task import flatten

from contrib import File, Task, UserError, file_name, made_by
from tasks.hep import records
from tasks.hep.analysis import NOMINAL, Analysis, load
from tasks.hep.schema import TOY, Document
from tasks.hep.user_code import Function

S = TypeVar("S", bound="Step")


class AnalysisFile(luigi.Parameter[str]):
    def normalize(self, x: Any) -> str:
        """One spelling for a file, or `./a.yml` would rerun what `a.yml` made."""
        return file_name(os.path.expanduser(x)) if os.fspath(x) else ""


class Step(Task):
    """Whatever `run()` takes from the analysis file must be named in `derived_settings()`."""

    config = AnalysisFile(default=TOY, description="The analysis file; without one, a toy is generated and analysed")
    variation: Any = NOMINAL
    seldom_imported = ("numba", "pyarrow")
    is_final = False
    """Its outputs are results, or lie where real samples might."""

    @property
    def analysis(self) -> Analysis:
        return load(self.config)

    @property
    def document(self) -> Document:
        return self.analysis.documents[self.variation]

    @property
    def place(self) -> str:
        return self.analysis.place(self.variation)

    @property
    def generated(self) -> bool:
        return self.document.is_toy

    @property
    def mark(self) -> str:
        return records.TOY_MARK if self.generated else records.MARK

    @property
    def label(self) -> str:
        """What stands above a plot."""
        return " ".join(filter(None, [self.document.label, "Toy samples" if self.generated else ""]))

    def file(self, *parts: str) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.analysis.scratch(self.variation, *parts))

    def stage(self, cls: type[S], **values: Any) -> S:
        """A stage of this variation, or of an earlier one in which it has the same settings and inputs."""
        variation = values.pop("variation", self.variation)
        if variation != NOMINAL:
            # What holds for one file of a category holds for them all.
            shared, key = self.analysis.shared, (cls, *sorted((values | {"path": ""}).items()))
            if key not in shared:
                firsts: dict[object, str] = {}
                twins = {name: self.make(cls, variation=name, **values) for name in self.analysis.documents}
                shared[key] = {name: firsts.setdefault(_signature(twin), name) for name, twin in twins.items()}
            variation = shared[key][variation]
        return self.make(cls, variation=variation, **values)

    def make(self, cls: Callable[..., S], **values: Any) -> S:
        return cls(config=self.config, **values)

    def copies(self, functions: Iterable[Function]) -> list["CopyFunction"]:
        """The tasks that a stage requires before it calls functions of the user's."""
        return [self.make(CopyFunction, path=each.file, function=each.name) for each in functions]

    @property
    def withheld_settings(self) -> tuple[str, ...]:
        """The report leaves these out. A toy's settings hold the size of its signal."""
        return ("toy",) if self.document.blind else ()

    @property
    def keep_results(self) -> bool:
        """Nothing from before an analysis was blinded may stay to be restored."""
        return not self.document.blind

    def is_precious(self, path: str) -> bool:
        return self.is_final

    def is_replaceable(self, path: str) -> bool:
        """Whether a toy may write here. Of intermediates, any that a task made can be made again."""
        if self.is_precious(path):
            return has_mark(path, records.TOY_MARK)
        return has_mark(path, records.MARK) or made_by(path) is not None

    def check(self) -> None:
        if not self.generated:
            return
        for path in _existing_files(self.output()):
            if not self.is_replaceable(path):
                raise UserError(
                    f"{path} was not made by a toy run, so a toy will not replace it. "
                    "Give your analysis with --config, or run the toy in another folder."
                )


class Stage(Step):
    variation = luigi.Parameter(default=NOMINAL)


class CopyFunction(Step):
    """Copy one of the user's functions, with what it needs. An edit elsewhere in its file reruns no later stage."""

    path = luigi.Parameter()
    function = luigi.Parameter()
    cluster = "local"

    @property
    def _own(self) -> Function:
        return Function(self.path, self.function, self.analysis.code_folder)

    def requires(self) -> File:
        return File(path=self.path)

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self._own.copy)

    def run(self) -> None:
        with open(self.output().path, "w", encoding="utf-8") as file:
            file.write(f"# {records.MARK} from {self._own}. Edit it there.\n{self._own.source()}")


def has_mark(path: str, mark: str) -> bool:
    """A PDF says who made it at its end, and every other file near its start."""
    with open(path, "rb") as file:
        return mark.encode() in file.read(-1 if path.endswith(".pdf") else 4096)


def _existing_files(outputs: Any) -> Iterator[str]:
    for target in flatten(outputs):
        if os.path.isfile(target.path):
            yield target.path
        yield from (os.path.join(top, name) for top, _, names in os.walk(target.path) for name in names)


def _signature(task: Step) -> object:
    """Return a value that is equal for stages that would make the same outputs."""
    try:
        return repr(task.derived_settings()), *flatten(task.requires())
    except UserError:  # its variation has no such year, sample or network
        return task
