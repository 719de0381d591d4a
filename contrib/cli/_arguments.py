"""From what a user types after `greenpipe run` to Luigi's own command line."""

import itertools
import json
import re
from collections.abc import Sequence

from luigi.task_register import Register

from contrib.engine.base.settings import greenpipe
from contrib.errors import UserError


def spelled_out(module: str, arguments: Sequence[str]) -> list[str]:
    words = [long for word in arguments for long in _long_form(word)]
    named = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    flags = words[len(named) :]
    if named and named[0] not in Register.task_names() and re.search("[./]", named[0]):
        from contrib.cli._files import FilesByName

        return [FilesByName.get_task_family(), "--files", json.dumps(named), "--project", module, *flags]
    if named or not {*Register.task_names(), "--help", "--help-all"}.isdisjoint(words):
        return words
    if not greenpipe().default_task:
        raise UserError("Name a task or a file, or set `default_task` under [greenpipe]. `greenpipe list` shows tasks.")
    return [greenpipe().default_task, *flags]


def _long_form(word: str) -> list[str]:
    if word == "-n":
        return ["--greenpipe-dry-run"]
    if cores := re.fullmatch(r"-j(\d*)", word):
        return ["--workers", *filter(None, [cores[1]])]
    return [word]
