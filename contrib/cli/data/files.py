"""Files."""

import sys
from typing import Any

import click

from contrib.cli.data.printing import inspection, is_raw, printed, size, table
from contrib.cli.data.verbs import changes, forward, ignored, reads, verb
from contrib.repos.api import Store
from contrib.repos.browsing import File
from contrib.repos.splitting import KINDS, Split
from contrib.repos.uploads import Source, listed_sources

_LARGEST_DIFF = 1 << 20
_address = click.argument("address", metavar="REPO@REF[:PATH]")
_append = click.option(
    "-a", "--append", is_flag=True, help="Add to the end of existing files instead of replacing them."
)
_overwrite = ignored("-o", "--overwrite")
_progress = click.option("--progress", is_flag=False, flag_value="true", hidden=True, expose_value=False)


@verb("put file")
@_address
@click.option("-f", "--file", "files", multiple=True, help="A path or URL; may repeat. By default, standard input.")
@click.option("-i", "--input-file", help="A file, a URL or -, which lists a path or URL on each line.")
@click.option("-r", "--recursive", is_flag=True, help="Put all that is in a folder.")
@click.option("-m", "--message", default="", help="The commit's description.")
@click.option("--delete", is_flag=True, help="With -r, also remove the files that the folder no longer has.")
@click.option("--split", type=click.Choice(KINDS), help="Store each file as a folder of numbered pieces.")
@click.option("--target-file-datums", type=click.IntRange(0), default=0, help="With --split: records in a piece.")
@click.option("--target-file-bytes", type=click.IntRange(0), default=0, help="With --split: bytes that end a piece.")
@click.option("--header-records", type=click.IntRange(0), default=0, help="With --split: records to repeat in each.")
@_append
@_overwrite
@ignored("-c", "--commit")
@ignored("--compress")
@ignored("-p", "--parallelism", is_flag=False)
@_progress
@changes
def put_file(store: Store, address: str, files: tuple[str, ...], input_file: str | None, **options: Any) -> None:
    """Store files: in the branch's open commit, or else all in one new commit."""
    sizes = [options.pop(name) for name in ("target_file_datums", "target_file_bytes", "header_records")]
    if options["split"]:
        options["split"] = Split(options["split"], *sizes)
    elif any(sizes):
        raise click.UsageError("--target-file-datums, --target-file-bytes and --header-records need --split.")
    names = list(files)
    if input_file is not None:
        names += listed_sources(input_file)
    sources: list[Source] = [sys.stdin.buffer if name == "-" else name for name in names or ["-"]]
    store.put_file(address, *sources, **options)


forward("copy file", click.argument("source", metavar="REPO@REF:PATH"), _address, _append, _overwrite)
forward("delete file", _address)


@verb("get file")
@_address
@click.option("-o", "--output", help="A path or URL to write to; by default, standard output.")
@click.option("-r", "--recursive", is_flag=True, help="Copy a whole folder into --output.")
@ignored("-p", "--parallelism", is_flag=False)
@_progress
@reads
def get_file(store: Store, address: str, output: str | None, recursive: bool) -> None:
    """Print a file, or copy it out."""
    if output:
        store.download(address, output, recursive=recursive)
    elif recursive:
        raise click.UsageError("With --recursive, name a folder with --output.")
    else:
        sys.stdout.buffer.writelines(store.stream(address))
        sys.stdout.buffer.flush()


def _row(file: File) -> tuple[str, str, str]:
    return file.path, "dir" if file.entry.is_folder else "file", size(file.size)


def _file(file: File) -> dict[str, Any]:
    place = {"repo": file.repo, "commit": file.commit, "path": file.path}
    return place | {"type": _row(file)[1], "size_bytes": file.size, "hash": file.entry.digest.hex()}


@verb("list file")
@_address
@printed
@reads
def list_file(store: Store, address: str) -> None:
    """List a folder, or what a glob matches."""
    table("NAME|TYPE|SIZE", store.list_files(address), _row, _file)


@verb("glob file")
@click.argument("address", metavar="REPO@REF:GLOB")
@printed
@reads
def glob_file(store: Store, address: str) -> None:
    """List the files and folders that a glob would make datums of."""
    table("NAME|TYPE|SIZE", store.glob_files(address), _row, _file)


inspection(
    "file",
    "REPO@REF:PATH",
    "Show a file's size and BLAKE3 digest.",
    lambda store, address: _file(store.inspect_file(address)),
)


def _lines(store: Store, file: File | None) -> list[bytes] | None:
    """Return a file's lines, or None if it is not a short text."""
    if file and (file.entry.is_folder or file.size > _LARGEST_DIFF):
        return None
    content = store.read(file.entry) if file else b""
    return None if b"\0" in content else content.splitlines(keepends=True)


@verb("diff file")
@_address
@click.argument("old", default="", metavar="[OLD]")
@click.option("--name-only", is_flag=True, help="List the files that differ, without their lines.")
@click.option("-s", "--shallow", is_flag=True, help="Do not look inside folders.")
@printed
@reads
def diff_file(store: Store, address: str, old: str, name_only: bool, shallow: bool) -> None:
    """Compare with OLD, or with the parent commit."""
    import difflib

    pairs = store.diff(address, old, shallow=shallow)
    if name_only or is_raw():
        sides = [(sign, file) for pair in pairs for sign, file in zip("-+", pair, strict=True) if file]
        table(
            "OP|NAME|TYPE|SIZE",
            sides,
            lambda side: (side[0], *_row(side[1])),
            lambda side: {"op": side[0]} | _file(side[1]),
        )
        return
    for pair in pairs:
        names = [f"{file.repo}@{file.commit}:{file.path}".encode() if file else b"/dev/null" for file in pair]
        before, after = (_lines(store, file) for file in pair)
        if before is None or after is None or not (before or after):
            click.echo(b"%b and %b differ" % tuple(names))
            continue
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, names[0], names[1]):
            click.echo(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n", nl=False)
