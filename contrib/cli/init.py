import importlib.metadata
import shlex
import shutil
import tempfile
from pathlib import Path

import click

from contrib.errors import UserError, did_you_mean


@click.command()
@click.argument("kind", default="blank")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(kind: str, folder: Path) -> None:
    """Make a small working project.

    KIND is blank, hep, branching-ratio, climate or metagenomics.
    """
    starters = importlib.metadata.entry_points(group="greenpipe.starters")
    if kind not in starters.names:
        advice = did_you_mean(kind, starters.names) or f" There are: {', '.join(sorted(starters.names))}."
        raise UserError(f"There is no kind of project {kind!r}.{advice} A folder's name comes after the kind.")
    with tempfile.TemporaryDirectory() as draft:
        next_step = starters[kind].load()(Path(draft))
        if not (folder / ".gitignore").exists():
            Path(draft, ".gitignore").write_text("/.greenpipe/\n/logs/\n/results/\n/scratch/\n__pycache__/\n")
        files = sorted(path.relative_to(draft) for path in Path(draft).rglob("*") if path.is_file())
        for taken in (folder / file for file in files if (folder / file).exists()):
            raise UserError(f"{taken} exists already, so nothing was written. Use an empty folder.")
        try:
            for file in files:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(draft / file, folder / file)
        except OSError as error:
            raise UserError(f"{error.filename}: {error.strerror}.") from None
    click.echo(f"Made {', '.join(sorted({file.parts[0] + '/' * (len(file.parts) > 1) for file in files}))}.")
    click.echo(f"Next: {'' if folder == Path() else f'cd {shlex.quote(str(folder))}; '}{next_step}")
