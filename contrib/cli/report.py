import click

from contrib.watch.report import write


@click.command()
@click.option("--output", "-o", default="report.html", show_default=True, help="The file to write.")
@click.option("--logs", is_flag=True, help="Include the end of failed tasks' logs.")
@click.option("--module", hidden=True, expose_value=False)
def report(output: str, logs: bool) -> None:
    """Write an HTML report. It has this folder's results, provenance, timeline, resources and failures."""
    write(output, logs=logs)
    click.echo(f"Wrote {output}.")
