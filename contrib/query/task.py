"""A query as Luigi tasks: one for each file, and one that merges their results."""

import ast
import json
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


def _texts(flag: str, text: str) -> list[str]:
    """Read a parameter that is one text, or a list of them."""
    if not re.match(r"""\s*\[\s*["']""", text):
        return [text]
    try:
        return [str(item) for item in ast.literal_eval(text.strip())]
    except (ValueError, SyntaxError):
        raise UserError(f'{flag} {text} is not a list such as ["a.root", "b.root"].') from None


class QueryFile(Task):
    """What one file adds to a query's result."""

    path = luigi.Parameter()
    tree = luigi.Parameter()
    query = luigi.Parameter()
    ending = luigi.Parameter(description="The kind of file that the result goes to")
    friends = luigi.Parameter(default="[]", description="The name, the path and the tree of each, as JSON")

    def requires(self) -> list[luigi.Task]:
        return [File(self.path), *(File(path) for _, path, _ in json.loads(self.friends))]

    def output(self) -> luigi.LocalTarget:
        name = (
            digest_of([self.query, self.ending])[:16],
            digest_of([self.path, self.tree, *json.loads(self.friends)])[:16],
        )
        return luigi.LocalTarget(folder("scratch", "query", *name))

    def data_file(self) -> "DataFile":
        from contrib.query.sources import resolve

        (file,) = resolve([self.path], self.tree or None)
        friends = []
        for name, path, tree in json.loads(self.friends):
            friends.append(resolve([path], tree)[0]._replace(name=name))
        return file._replace(friends=tuple(friends))

    def run(self) -> None:
        from contrib.query.request import parse_query
        from contrib.query.results import write_partial

        request = parse_query(self.query).into(f"result{self.ending}")
        write_partial(request, self.data_file(), self.output().path, self.threads)


class Query(Task):
    """Run a func_adl query. Only files that are new or have changed are read."""

    source = luigi.Parameter(description="A path, glob, folder, URL or scope:name; or several, as a JSON list")
    query = luigi.Parameter(description="For example: Where(lambda e: e.nJet > 1).Select(lambda e: e.MET_pt)")
    tree = luigi.Parameter(default="", description="Needed if a file holds several")
    to = luigi.Parameter(default="", description="The result's file; results/query.parquet, .root or .json by default")
    friends = luigi.Parameter(default="", description="SOURCE or NAME=SOURCE; or several, as a JSON list")
    cluster = "local"
    """It lists the source, which a job that is sent only its inputs cannot."""

    def _request(self) -> "Request":
        from contrib.query.request import parse_query

        return parse_query(self.query)

    def _destination(self) -> str:
        request = self._request()
        return str(self.to) or request.filename or folder("results", f"query{request.endings[0]}")

    def _files(self) -> list["DataFile"]:
        from contrib.query.sources import Friend, refuse_input, resolve

        friends = _texts("--friends", str(self.friends)) if self.friends else []
        files = resolve(_texts("--source", str(self.source)), self.tree or None, friends=map(Friend.parse, friends))
        refuse_input(self._destination(), files)
        return files

    def _partial(self, file: "DataFile", ending: str) -> QueryFile:
        friends = json.dumps([(friend.name, friend.location, friend.tree) for friend in file.friends])
        return QueryFile(file.location, file.tree or "", self.query, ending, friends)

    def requires(self) -> list[luigi.Task]:
        request = self._request().into(self._destination())
        partials = [self._partial(file, request.endings[0]) for file in self._files()]
        if not request.is_skim:
            return [*partials]
        return [*partials, *(source for partial in partials for source in partial.requires())]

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
        partials = [task for task in self.requires() if isinstance(task, QueryFile)]
        files = [partial.data_file() for partial in partials]
        value, notices = merge(request, files, [partial.output().path for partial in partials], self.threads)
        if not request.filename:
            save(value, path)
        for notice in notices:
            self.announce(notice)
        self.announce(f"{self._destination()}: {value}" if isinstance(value, int | float) else self._destination())
