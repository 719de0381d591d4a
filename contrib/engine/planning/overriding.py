"""Making sure that each `--set` reaches the tasks. One that had no effect would give a wrong result in silence."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from contrib.engine.base import overrides, pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.planning.graph import Node
from contrib.engine.planning.verdicts import Verdicts
from contrib.engine.state.entries import Use, UseKind
from contrib.engine.tracking import config, uses
from contrib.errors import UserError, did_you_mean


def check(plan: Verdicts, nodes: list[Node]) -> None:
    """Tie each override to the one file that it means, and refuse it if a task would not see it."""
    if not overrides.current:
        return
    read_on_import = [read for reads in config.read_on_import.values() for _, read in reads]
    named = {text for node in nodes for text in node.parameters.values()}
    named.update(pinned_files.pinned(), (read.file for read in read_on_import))
    documents = {file: content for file, content in _documents(named).items() if not plan.made.maker(file)}
    overrides.current = tuple(_with_file(override, documents) for override in overrides.current)
    for override in overrides.current:
        if plan.graph.provider(override.file):
            raise UserError(f"{override.file} is an input of tasks, so --set cannot reach it. Edit the file.")
        if not all(config.still_true(read) for read in read_on_import if read.file == override.file):
            raise UserError(f"{override.file} was read on import, before --set was known. Read it inside the task.")
    for node in nodes:
        if node.record and node.complete:
            refuse_plain_reads(node, uses.of_record(plan.journal, node.record))


def refuse_plain_reads(node: Node, used: Iterable[Use]) -> None:
    """Only `load_config` knows of `--set`. A script that opens the file itself would get the file's own value."""
    files = {os.path.realpath(override.file) for override in overrides.current}
    for use in used:
        if use.kind is UseKind.FILE and use.name.endswith(config.ENDINGS) and os.path.realpath(use.name) in files:
            raise UserError(f"{node.key} opens {use.name} as a plain file, so --set cannot reach it. Edit the file.")


def _with_file(override: overrides.Override, documents: dict[str, Any]) -> overrides.Override:
    path = ".".join(override.keys)
    files = sorted(file for file, document in documents.items() if override.applies_to(document, file))
    if len(files) > 1:
        raise UserError(f"--set {path}: {' and '.join(files)} have that key. Write --set {files[0]}:{path}=VALUE.")
    if files:
        return msgspec.structs.replace(override, file=files[0])
    if override.file and os.path.isfile(override.file):
        return override
    raise UserError(_no_such_key(override, documents))


def _documents(names: Iterable[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        if name.endswith(config.ENDINGS) and os.path.isfile(name):
            try:
                found[file_name(name)] = config.as_written(file_name(name))
            except UserError:  # it is some other program's YAML
                continue
    return found


def _no_such_key(override: overrides.Override, documents: dict[str, Any]) -> str:
    path = ".".join(override.keys)
    if override.file:
        return f"--set {override.file}:{path}: there is no such config file."
    known = [key for document in documents.values() for key in _paths(document)]
    advice = did_you_mean(path, known) or f" To add it, write --set {min(documents, default='FILE.yml')}:{path}=VALUE."
    return f"--set {path}: no config file of this run has that key.{advice}"


def _paths(section: Any) -> Iterator[str]:
    for key, value in section.items():
        yield str(key)
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _paths(value))
