"""A query as Luigi tasks: one for each file, and one that merges their results."""

import ast
import re
from typing import TYPE_CHECKING, Any

import luigi

from contrib.digests import digest_of
from contrib.engine.base.settings import folder
from contrib.engine.targets import File, target
from contrib.engine.task import Task
from contrib.errors import UserError

if TYPE_CHECKING:
    from contrib.query.request import Request
    from contrib.query.sources import DataFile


class QueryFile(Task):
    """What one file adds to a query's result."""

    path = luigi.Parameter()
    tree = luigi.Parameter()
    query = luigi.Parameter()
    ending = luigi.Parameter(description="The kind of file that the result goes to")

    def requires(self) -> luigi.Task:
        return File(self.path)

    def output(self) -> luigi.LocalTarget:
        name = digest_of([self.query, self.ending])[:16], digest_of([self.path, self.tree])[:16]
        return luigi.LocalTarget(folder("scratch", "query", *name))

    def run(self) -> None:
        from contrib.query.execution import execute
        from contrib.query.request import parse_query
        from contrib.query.results import Partial
        from contrib.query.sources import resolve

        request, files = parse_query(self.query).into(f"result{self.ending}"), resolve([self.path], self.tree or None)
        execute(request, files, sink=Partial(request, self.output().path), threads=self.threads)


class Query(Task):
    """Run a func_adl query. Only files that are new or have changed are read."""

    source = luigi.Parameter(description="A path, glob, folder, URL or scope:name; or several, as a JSON list")
    query = luigi.Parameter(description="For example: Where(lambda e: e.nJet > 1).Select(lambda e: e.MET_pt)")
    tree = luigi.Parameter(default="", description="Needed if a file holds several")
    to = luigi.Parameter(default="", description="The result's file; results/query.parquet, .root or .json by default")
    cluster = "local"
    """It lists the source, which a job that is sent only its inputs cannot."""

    def _request(self) -> "Request":
        from contrib.query.request import parse_query

        return parse_query(self.query)

    def _destination(self) -> str:
        request = self._request()
        return str(self.to) or request.filename or folder("results", f"query{request.endings[0]}")

    def _files(self) -> list["DataFile"]:
        from contrib.query.sources import refuse_input, resolve

        try:
            text = str(self.source)
            sources = list(map(str, ast.literal_eval(text.strip()))) if re.match(r"""\s*\[\s*["']""", text) else [text]
        except (ValueError, SyntaxError):
            raise UserError(f'--source {text} is not a list such as ["a.root", "b.root"].') from None
        refuse_input(self._destination(), files := resolve(sources, self.tree or None))
        return files

    def requires(self) -> list[QueryFile]:
        ending = self._request().into(self._destination()).endings[0]
        return [QueryFile(file.location, file.tree or "", self.query, ending) for file in self._files()]

    def output(self) -> Any:
        return target(self._destination())

    def check(self) -> None:
        """A mistake in the query stops the run once, here, and not in each of its jobs."""
        from contrib.query.execution import execute
        from contrib.query.sinks import Checking

        request = self._request().into(self._destination())
        execute(request, self._files()[:1], sink=Checking(request.sink()), threads=1)

    def run(self) -> None:
        from contrib.query.results import merge, save
        from contrib.storage.access import local_path

        request = self._request().into(path := local_path(self.output()))
        value = merge(request, [partial.path for partial in self.input()])
        if not request.filename:
            save(value, path)
        self.announce(f"{self._destination()}: {value}" if isinstance(value, int | float) else self._destination())
