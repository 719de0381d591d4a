import dataclasses
import json
import warnings
from collections.abc import Iterator

import click

_SHOWN = 20


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="QUERY SOURCE...")
@click.option("--output", "-o", metavar="FILE", help="Write the result to a .parquet, .root or .json file, or a URL.")
@click.option("--tree", "-t", help="The tree, if a file holds several.")
@click.option("--friend", "friends", multiple=True, metavar="[NAME=]SOURCE", help="More columns for the same events.")
@click.option("--branches", is_flag=True, help="Give no query, and list the first file's branches and their types.")
@click.option("--all", "everything", is_flag=True, help=f"Print every row, and not only the first {_SHOWN}.")
@click.option("--catalogue", metavar="FILE", help="The file that lists scope:name datasets.")
@click.option("--threads", type=click.IntRange(1), help="Cores to use; all by default.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
def query(
    words: tuple[str, ...],
    output: str | None,
    tree: str | None,
    friends: tuple[str, ...],
    branches: bool,
    everything: bool,
    catalogue: str | None,
    threads: int | None,
    scheduler: str | None,
) -> None:
    """Run a func_adl query on ROOT, Parquet or CSV files. Rows are printed as JSON, one a line.

    \b
    greenpipe query 'Where(lambda e: e.nJet > 1).Select(lambda e: e.MET_pt)' events/*.root -o met.parquet
    greenpipe query 'SelectMany(Jet_pt).AsHist(20, 0, 200)' events/*.root
    greenpipe query --branches events/a.root
    """
    from contrib.query import printing, results
    from contrib.query.execution import execute
    from contrib.query.request import parse_query
    from contrib.query.schema import QueryWarning
    from contrib.query.sources import Friend, refuse_input, resolve

    if branches:
        return _print(printing.branches(resolve(list(words), tree, catalogue)[0]))
    if len(words) < 2:
        raise click.UsageError("Give a query and then its files, or --branches and a file.")
    request = parse_query(words[0])
    request = request.into(output) if output else request
    files = resolve(list(words[1:]), tree, catalogue, map(Friend.parse, friends))
    refuse_input(output, files)
    sink = None
    if request.result in ("", "AsAwkwardArray", "AsPandasDF"):
        shown = None if everything or request.limit is not None else _SHOWN
        sink = printing.Lines(click.echo, shown, **dict(request.options))
        request = request if shown is None else dataclasses.replace(request, limit=shown + 1)
    with warnings.catch_warnings(action="always", category=QueryWarning):
        warnings.showwarning = _show_warning
        value = execute(request, files, sink=sink, threads=threads, client=scheduler)
    if sink:
        if value:
            click.echo(f"These are the first {_SHOWN} rows. Give --all or --output for the rest.", err=True)
    elif output and not request.filename:
        results.save(value, output)
    elif not request.filename:
        _print(printing.histograms(value) if request.result == "AsHist" else iter([json.dumps(value)]))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(message, err=True)


def _print(lines: Iterator[str]) -> None:
    for line in lines:
        click.echo(line)
