"""Pipelines, their jobs, and the datums' logs."""

import collections
import functools
import sys
import time
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from contrib.cli.data.history import check_succeeded, flushed_commits
from contrib.cli.data.printing import ago, as_json, duration, inspection, is_raw, printed, size, stamp, table
from contrib.cli.data.verbs import changes, data, forward, ignored, reads, runs_jobs, verb
from contrib.repos.addresses import joined
from contrib.repos.api import Store
from contrib.repos.browsing import Attempted
from contrib.repos.datums import Matches
from contrib.repos.records import Job, Pipeline

_JOB_HEADER = "ID|PIPELINE|STARTED|DURATION|RESTART|PROGRESS|DL|UL|STATE"
_name = click.argument("name")
_id = click.argument("id")
_spec = click.option("-f", "--file", default="-", help="A path or URL of JSON or YAML; by default, standard input.")


def _source(file: str) -> str | bytes:
    return sys.stdin.buffer.read() if file == "-" else file


@verb("create pipeline")
@_spec
@changes
def create_pipeline(store: Store, file: str) -> None:
    """Create pipelines from Pachyderm's specs."""
    store.create_pipeline(_source(file))


@verb("update pipeline")
@_spec
@click.option("--reprocess", is_flag=True, help="Run every datum again, even if the transform is the same.")
@changes
def update_pipeline(store: Store, file: str, reprocess: bool) -> None:
    """Give pipelines new specs, and start a job on the current inputs."""
    store.update_pipeline(_source(file), reprocess=reprocess)


@data.group(invoke_without_command=True)
@runs_jobs
def run(store: Store) -> None:
    """Run pending jobs, due cron ticks, and the jobs of pipelines that failed or whose scripts changed."""
    if not click.get_current_context().invoked_subcommand:
        store.run_jobs()


forward(
    "delete pipeline",
    _name,
    click.option("--keep-repo", is_flag=True, help="Keep its output repo."),
    click.option("-f", "--force", is_flag=True, help="Stop the pipelines that read its output."),
)
forward("stop pipeline", _name)
forward("start pipeline", _name)
forward("run pipeline", _name)
forward("run cron", _name, kind=runs_jobs)
forward("stop job", _id, kind=runs_jobs)
forward("delete job", _id, kind=runs_jobs)


def _pipeline(store: Store, pipeline: Pipeline) -> dict[str, Any]:
    jobs = store.list_jobs(pipeline.name)
    return {
        "name": pipeline.name,
        "version": pipeline.version,
        "created": stamp(pipeline.created),
        "state": "paused" if pipeline.stopped else "running",
        "last_job_state": jobs[0].state if jobs else None,
        "input": str(pipeline.spec.input),
        "output_branch": pipeline.spec.output_branch,
        "spec": msgspec.to_builtins(pipeline.spec),
    }


@verb("list pipeline")
@printed
@reads
def list_pipeline(store: Store) -> None:
    """List the pipelines."""

    def row(pipeline: Pipeline) -> tuple[object, ...]:
        state = "{state} / {last_job_state}".format_map(_pipeline(store, pipeline)).replace("None", "-")
        return (
            pipeline.name,
            pipeline.version,
            pipeline.spec.input,
            ago(pipeline.created),
            state,
            pipeline.spec.description,
        )

    header = "NAME|VERSION|INPUT|CREATED|STATE / LAST JOB|DESCRIPTION"
    table(header, store.list_pipelines(), row, functools.partial(_pipeline, store))


inspection(
    "pipeline",
    "NAME",
    "Show a pipeline and its spec.",
    lambda store, name: _pipeline(store, store.inspect_pipeline(name)),
)


def _job(job: Job) -> dict[str, Any]:
    record = job._asdict() | {"started": stamp(job.started), "finished": stamp(job.finished), "progress": job.progress}
    record["download_bytes"], record["upload_bytes"] = record.pop("bytes_in"), record.pop("bytes_out")
    return record


def _job_row(job: Job) -> tuple[object, ...]:
    took = duration(job.finished - job.started) if job.finished and job.started else None
    state = f"{job.state}: {job.reason}" if job.reason else job.state
    amounts = job.restarts, job.progress, size(job.bytes_in), size(job.bytes_out)
    return job.id, job.pipeline, ago(job.started), took, *amounts, state


@verb("list job")
@click.option("-p", "--pipeline", default="", help="Only this pipeline's.")
@click.option("-i", "--input", "inputs", multiple=True, metavar="REPO@REF", help="Only those that derive from this.")
@click.option("-o", "--output", default="", metavar="REPO@REF", help="Only the one that made this commit.")
@click.option(
    "--state",
    multiple=True,
    type=click.Choice(["starting", "running", "success", "failure", "killed"]),
    help="Only jobs in this state.",
)
@ignored("--history", is_flag=False)
@printed
@reads
def list_job(store: Store, pipeline: str, inputs: tuple[str, ...], output: str, state: tuple[str, ...]) -> None:
    """List the jobs. Progress is processed + skipped / total."""
    jobs = [job for job in store.list_jobs(pipeline, inputs=inputs, output=output) if not state or job.state in state]
    table(_JOB_HEADER, jobs, _job_row, _job)


@verb("flush job")
@flushed_commits
@click.option("-p", "--pipeline", "pipelines", multiple=True, help="Only this pipeline's.")
@printed
@runs_jobs
def flush_job(store: Store, addresses: tuple[str, ...], pipelines: tuple[str, ...]) -> None:
    """Run or wait for the jobs that derive from all of these commits, and list them."""
    commits = store.flush_commit(*addresses, repos=pipelines)
    made = {commit.id for commit in commits}
    table(_JOB_HEADER, [job for job in store.list_jobs() if job.output_commit in made], _job_row, _job)
    check_succeeded(commits)


inspection("job", "ID", "Show a job.", lambda store, id: _job(store.inspect_job(id)))


def _files(datum: Attempted) -> list[str]:
    return [f"{repo}:{path}" for repo, path in datum.files]


def _matched(datum: Matches) -> list[str]:
    return [f"{match.repo}:{joined(match.parts)}" for match in datum]


@verb("list datum")
@click.argument("job", required=False)
@click.option("-f", "--file", help="A spec. List the datums that it would have, and create nothing.")
@printed
@reads
def list_datum(store: Store, job: str, file: str | None) -> None:
    """List the datums that a job ran, or that a spec would have."""
    if bool(job) == bool(file):
        raise click.UsageError("Give a job's id, or a spec with --file.")
    if file:
        datums = map(_matched, store.preview_datums(_source(file)))
        table("ID|STATUS|FILES", datums, lambda files: (None, None, ", ".join(files)), lambda files: {"files": files})
        return
    table(
        "ID|STATUS|FILES",
        store.list_datums(job),
        lambda datum: (datum.id, datum.state, ", ".join(_files(datum))),
        lambda datum: {"id": datum.id, "job": datum.job, "state": datum.state, "files": _files(datum)},
    )


def _ended_datums(store: Store, pipeline: str, job: str, *, follow: bool) -> Iterator[Attempted]:
    shown: set[tuple[str, str]] = set()
    while True:
        jobs = [store.inspect_job(job)] if job else store.list_jobs(pipeline)[::-1]
        for datum in (datum for item in jobs for datum in store.list_datums(item.id)):
            if (datum.job, datum.id) not in shown:
                shown.add((datum.job, datum.id))
                yield datum
        if not follow or all(item.finished for item in jobs):
            return
        time.sleep(0.5)


@verb("logs")
@click.option("-p", "--pipeline", default="", help="Only this pipeline's.")
@click.option("-j", "--job", default="", help="Only this job's.")
@click.option("--datum", help="Only this datum's, by its id.")
@click.option("--inputs", default="", help="Only those of datums with these paths, separated by commas.")
@click.option("-t", "--tail", type=click.IntRange(1), help="Only the last lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the jobs have ended.")
@printed
@reads
def logs(store: Store, pipeline: str, job: str, datum: str | None, inputs: str, tail: int | None, follow: bool) -> None:
    """Print what datums wrote to standard output and error. A datum's log appears when it ends."""
    if not pipeline and not job:
        raise click.UsageError("Give --pipeline or --job.")
    paths = {"/" + path.strip("/") for path in inputs.split(",") if path}
    lines = (
        as_json({"job": item.job, "datum": item.id, "message": line.decode(errors="replace")}) if is_raw() else line
        for item in _ended_datums(store, pipeline, job, follow=follow)
        if item.log and datum in (None, item.id) and paths <= {path for _, path in item.files}
        for line in store.read(item.log).splitlines()
    )
    for line in collections.deque(lines, tail) if tail and not follow else lines:
        click.echo(line)
