"""Running a program in an image, in the same way under Apptainer, Podman and Docker."""

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from contrib.engine.worker.scratch import scratch_folder
from contrib.environments import engines, images
from contrib.environments.mounts import Mount, in_place
from contrib.errors import UserError

__all__ = ["Mount", "require", "running"]

_START = '. "$0" && if [ "$1" = bash ] && ! command -v bash >/dev/null; then shift; exec sh "$@"; else exec "$@"; fi'
"""Variables come in through a file, because anybody can read a command line. Alpine's images have no bash."""


def require(image: str) -> str:
    """Return the image's identity, or raise an error if the image does not exist."""
    if (identity := images.identity(image)) == images.ABSENT:
        advice = f" For an image in a registry, write docker://{image}." * (not image.endswith(".sif"))
        raise UserError(f"The image {image} does not exist.{advice}")
    return identity


@contextlib.contextmanager
def running(
    image: str,
    *,
    identity: str = "",
    mounts: Sequence[Mount] | None = None,
    folder: str | None = None,
    variables: Mapping[str, str] = {},
    gpus: int = 0,
) -> Iterator[list[str]]:
    """Give the words to put before a command so that it runs in the image, as this user, with its standard streams.

    It sees `mounts` (by default $TMPDIR) and `variables`, has an empty home, and starts in `folder`.
    `identity` is what `images.identity` gave when the work was planned.
    """
    if odd := [name for name in variables if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise UserError(f"{odd[0]!r} cannot be the name of a variable.")
    engine = engines.required(image)
    source = engine.source(image, identity or require(image))
    with scratch_folder() as scratch:
        private = os.path.realpath(scratch)
        os.mkdir(home := f"{private}/home")
        with open(f"{private}/variables", "wb") as file:
            for name, value in {"HOME": home, **variables}.items():
                file.write(os.fsencode(f"export {name}={shlex.quote(value)}\n"))
        mounts = [*(in_place([], [tempfile.gettempdir()]) if mounts is None else mounts), Mount(private, private, True)]
        with engine.running(engines.Run(source, mounts, folder, gpus)) as words:
            yield [*words, "-c", _START, file.name]
