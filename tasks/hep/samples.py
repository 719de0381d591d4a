"""The files of a sample, and the values of an analysis that vary by sample, year or wildcard."""

import glob
import itertools
import os
import pkgutil
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import luigi
from luigi.task import flatten
from luigi.task_register import Register, TaskClassException

from contrib import Config, UserError, did_you_mean, folder, natural_order
from tasks.hep import user_code
from tasks.hep.schema import Document, Varying

ALL_YEARS = "all"
SAMPLES = ("data", "mc")
_WILDCARD = re.compile(r"\{(\w+)\}")


class Source(NamedTuple):
    category: str
    """The wildcards' values, the year first: `year=2016/polarity=MagUp`."""
    path: str


Matched = dict[tuple[str, str, str], dict[Source, str]]
"""By sample, category and pattern: the files, each with its path once links are followed."""


def values_of(category: str) -> dict[str, str]:
    return dict(part.split("=", 1) for part in category.split("/"))


def category_of(values: Mapping[str, str]) -> str:
    others = sorted(values.keys() - {"year"})
    return "/".join([f"year={values.get('year', ALL_YEARS)}", *(f"{name}={values[name]}" for name in others)])


def followed(
    value: Varying, sample: str, values: Mapping[str, str], place: str, samples: Collection[str] = ()
) -> tuple[tuple[str, ...], Any]:
    """Follow mappings down to the value for one file, and give the keys that led there too.

    A mapping that names only other `samples` gives None.
    """
    path: tuple[str, ...] = ()
    while isinstance(value, dict):
        keys = [key for key in dict.fromkeys([sample, *values.values()]) if key in value]
        if len(keys) > 1:
            raise UserError(f"{place}: both {keys[0]} and {keys[1]} apply to some files. Put one inside the other.")
        if not keys and "default" not in value:
            if value.keys() <= {*SAMPLES, *samples}:
                return path, None
            which = " ".join([sample, *(text for text in values.values() if text != ALL_YEARS)])
            raise UserError(f"{place}: nothing is given for {which}. Add it, or add `default`.")
        path += (keys[0] if keys else "default",)
        value = value[path[-1]]
    return path, value


def choose(value: Varying, sample: str, values: Mapping[str, str], place: str, samples: Collection[str] = ()) -> Any:
    return followed(value, sample, values, place, samples)[1]


def leaves(value: Varying, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every value that might be chosen, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, (*keys, key))
    elif isinstance(value, list):
        yield from ((keys, item) for item in value if item is not None)
    elif value is not None:
        yield keys, value


def _pattern_expression(pattern: str, *, greedy: bool) -> re.Pattern[str]:
    """A regular expression that reads the wildcards' values from a path that the glob matched.

    With `greedy`, a wildcard takes all that it can from a later one in the same name.
    """
    globs, named = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}, set()

    def translate(token: re.Match[str]) -> str:
        if name := token[1]:
            seen, takes_most = name in named, greedy and _WILDCARD.search(pattern[token.end() :].partition("/")[0])
            named.add(name)
            return f"(?P=_{name})" if seen else f"(?P<_{name}>[^/]+{'' if takes_most else '?'})"
        return globs.get(token[0]) or ("[^/]" if len(token[0]) > 1 else re.escape(token[0]))

    return re.compile(re.sub(r"\{(\w+)\}|\*\*/?|\[.[^]]*\]|.", translate, pattern, flags=re.DOTALL))


def _real(location: str) -> str:
    return location if "://" in location else os.path.realpath(location)


def _filled(pattern: str, values: Mapping[str, str]) -> str:
    return _WILDCARD.sub(lambda match: values.get(match[1], match[0]), pattern)


class Listing:
    """One sample of one variation. Each pattern is matched once, and what it found is kept in `matched`."""

    def __init__(
        self, document: Document, sample: str, config: Config, place: str, scratch: str, matched: Matched
    ) -> None:
        self._document, self._sample, self._config, self._scratch = document, sample, config, scratch
        self._place, self._matched = f"{place}: samples.{sample}", matched

    def _task_class(self) -> Any:
        """The class of the user's task that makes this sample."""
        text = self._document.samples[self._sample].task or ""
        try:
            if not user_code.is_reference(text):
                return Register.get_task_cls(text)
            named = user_code.Function.named(text, self._config.resolve, "")
            named.make_neighbours_importable()
            module = os.path.basename(named.file).removesuffix(".py")
            with named.blamed():
                found = pkgutil.resolve_name(f"{module}:{named.name}")
        except (TaskClassException, UserError) as error:
            raise UserError(f"{self._place}.task: {error}") from None
        if not (isinstance(found, type) and issubclass(found, luigi.Task)):
            raise UserError(f"{self._place}.task: {text} is not a task.")
        return found

    def maker(self, category: str) -> luigi.Task:
        """The user's task for one category. It gets the wildcards that it has parameters for."""
        cls, given = self._task_class(), self._document.samples[self._sample].parameters
        known = cls.get_param_names(include_significant=True)
        for name in given:
            if name not in known:
                raise UserError(f"{self._place}.parameters: its task has no {name!r}.{did_you_mean(name, known)}")
        values = {name: value for name, value in values_of(category).items() if value != ALL_YEARS}
        try:
            made: luigi.Task = cls.from_str_params(values | {name: str(value) for name, value in given.items()})
        except (luigi.parameter.ParameterException, ValueError) as error:
            raise UserError(f"{self._place}.task: {error}") from None
        return made

    def _listed(self) -> dict[str, list[str]]:
        """The years and wildcard values that are listed. A further sample need not be split into years."""
        document, own = self._document, self._document.samples[self._sample]
        keyed = sorted({key for keys, _ in leaves(own.files) for key in keys if key.isdigit()})
        has_years = self._sample in SAMPLES or keyed or "year" in self._named_in_files()
        years = document.years or keyed
        if has_years and years:
            return document.wildcards | {"year": years}
        return document.wildcards

    def _named_in_files(self) -> set[str]:
        own = self._document.samples[self._sample]
        if own.task:
            return set(self._task_class().get_param_names(include_significant=True)) - own.parameters.keys()
        return {name for _, pattern in leaves(own.files) for name in _WILDCARD.findall(pattern)}

    def patterns(self, year: str | None = None) -> list[tuple[dict[str, str], str]]:
        """Each glob with the listed values that are filled in. Wildcards whose values are not listed are left."""
        document, own, listed = self._document, self._document.samples[self._sample], self._listed()
        files = own.files
        if own.task:
            wildcards = [f"{{{name}}}" for name in sorted(self._named_in_files())]
            files = " ".join([own.task, str(own.parameters), *wildcards])
        keyed = {key for keys, _ in leaves(files) for key in keys}
        found: dict[tuple[str, str], dict[str, str]] = {}
        for chosen in itertools.product(*listed.values()):
            values = dict(zip(listed, chosen, strict=True))
            if year and values.get("year", year) != year:
                continue
            for _, pattern in leaves(choose(files, self._sample, values, self._place)):
                used = {
                    name: value
                    for name, value in values.items()
                    if name == "year" or f"{{{name}}}" in pattern or keyed & set(listed[name]) or document.is_toy
                }
                found[category_of(used), _filled(pattern, used)] = used
        return [(values, pattern) for (_, pattern), values in found.items()]

    def patterns_of(self, category: str) -> set[str]:
        """Where a category's files come from, told without looking at any."""
        values = values_of(category)
        return {_filled(text, values) for own, text in self.patterns(values["year"]) if own.items() <= values.items()}

    def _matches(self, values: dict[str, str], pattern: str) -> Iterator[Source]:
        if self._document.is_toy:
            parts = values_of(category_of(values)).values()
            home = folder("scratch", self._scratch, self._sample, *parts)
            for index in range(self._document.toy.files):
                yield Source(category_of(values), os.path.join(home, f"beauty2darkmatter_{index}.root"))
            return
        if self._document.samples[self._sample].task:
            outputs = flatten(self.maker(category_of(values)).output())
            yield from (Source(category_of(values), str(target.path)) for target in outputs)
            return
        from contrib.storage import access

        shown = location = self._config.resolve(pattern)
        base = os.path.dirname(self._config.file)
        if base and location.startswith(base + "/"):  # the analysis file's own folder is no pattern
            location = glob.escape(base) + location.removeprefix(base)
        entries = access.glob(_WILDCARD.sub("*", location))
        if not entries:
            is_folder = "://" not in shown and os.path.isdir(shown)
            advice = f" That is a folder: write {pattern.rstrip('/')}/*.root." if is_folder else ""
            raise UserError(f"{self._place}: no file matches {shown}.{advice}")
        if not _WILDCARD.search(location):
            yield from (Source(category_of(values), entry.location) for entry in entries)
            return
        expressions = [_pattern_expression(location, greedy=greedy) for greedy in (False, True)]
        for entry in entries:
            matches = filter(None, (expression.fullmatch(entry.location) for expression in expressions))
            readings = [{name[1:]: value for name, value in match.groupdict().items()} for match in matches]
            names = sorted({category_of(values | found) for found in readings})
            if len(names) > 1:
                raise UserError(
                    f"{self._place}: {entry.location} can be read as {names[0]} or as {names[1]}. "
                    "List the values under `years` and `wildcards`."
                )
            yield from (Source(name, entry.location) for name in names)

    def sources(self, year: str | None = None) -> list[Source]:
        found: dict[str, Source] = {}
        for values, pattern in self.patterns(year):
            key = self._sample, category_of(values), pattern
            if key not in self._matched:
                self._matched[key] = {source: _real(source.path) for source in self._matches(values, pattern)}
            for source, real in self._matched[key].items():
                first = found.setdefault(real, source)
                if first.path != source.path:
                    raise UserError(
                        f"{self._place}: {first.path} and {source.path} are one file, and would count twice."
                    )
                if first != source:
                    raise UserError(
                        f"{self._place}: {source.path} would count twice, as {first.category} and {source.category}. "
                        "Put each wildcard, such as {year}, in the path."
                    )
        chosen = [source for source in found.values() if not year or f"{source.category}/".startswith(f"year={year}/")]
        if not chosen:
            raise UserError(f"{self._place}: no file is given{f' for {year}' if year else ''}.")
        return chosen

    def categories(self) -> list[str]:
        return sorted({source.category for source in self.sources()}, key=natural_order)

    def years(self) -> list[str]:
        if self._document.years and "year" in self._listed():
            return self._document.years
        return list(dict.fromkeys(values_of(name)["year"] for name in self.categories()))


def check_keys(value: Varying, known: set[str], place: str) -> None:
    """A mistyped year would otherwise fall to `default` without a word."""
    if not isinstance(value, dict):
        return
    for key, inner in value.items():
        if key not in known and "default" in value:
            advice = did_you_mean(key, known) or f" Here a key is one of: {', '.join(sorted(known))}."
            raise UserError(f"{place}: {key!r} is not a sample, a year or a wildcard's value.{advice}")
        check_keys(inner, known, place)
