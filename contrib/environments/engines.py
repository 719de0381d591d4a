"""Each engine's language: how to fetch an image, and the arguments that run a program in it."""

import contextlib
import csv
import functools
import io
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from contrib.engine.base.settings import folder
from contrib.engine.state.file_view import visible
from contrib.environments import building, registry
from contrib.environments.mounts import Mount
from contrib.environments.settings import environments
from contrib.errors import UserError

_STORED = "stored:"
"""Starts the identity of an image that only Podman's or Docker's own store has."""


@dataclass(frozen=True)
class Run:
    source: str
    mounts: Sequence[Mount]
    folder: str | None
    gpus: int


def _row(*fields: str) -> str:
    """All three engines read such an argument as CSV, which lets a path hold a comma or a colon."""
    text = io.StringIO()
    csv.writer(text).writerow(fields)
    return text.getvalue().removesuffix("\r\n")


def _mounting(mounts: Sequence[Mount]) -> list[str]:
    rows = [
        _row("type=bind", f"src={source}", f"dst={target}", *["ro"][writable:]) for source, target, writable in mounts
    ]
    return [word for row in rows for word in ("--mount", row)]


def _cached(identity: str) -> str:
    return folder("cache", "images", f"{identity.rpartition(':')[2]}.sif")


def _file_of(image: str, identity: str) -> str:
    """Return the local path of a SIF file or a folder. One that is given by URL is downloaded first."""
    if "://" not in image:
        return os.path.expanduser(image)
    from contrib.storage import access

    if not visible(path := _cached(identity)):
        with building.turn_to_make(path):
            if not visible(path):
                building.say(f"Downloading {image}")
                access.download(image, path)
    return path


def _given_gpus() -> list[str]:
    """Return the job's GPUs as the host names them. Under device cgroups, CUDA numbers each job's own from 0."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if not re.search(r"(GPU|MIG)-", names):  # a UUID means the same everywhere
        names = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS") or names
    return [name for name in names.split(",") if name]


@dataclass(frozen=True)
class Engine:
    program: str

    def problem(self) -> str:
        """Return why it cannot be used although it is installed, or an empty text."""
        return ""

    def file(self, image: str, identity: str) -> str | None:
        """Fetch the image if this engine keeps it as a file, which other machines can then use too."""
        return None if image.startswith(("docker://", "docker-daemon://")) else _file_of(image, identity)

    def source(self, image: str, identity: str) -> str:
        """Fetch the image, and give the engine's name for it."""
        raise NotImplementedError

    def running(self, run: Run) -> contextlib.AbstractContextManager[list[str]]:
        """Give the command line that starts the image's own /bin/sh."""
        raise NotImplementedError


class Apptainer(Engine):
    def file(self, image: str, identity: str) -> str:
        if path := super().file(image, identity):
            return path
        if not visible(path := _cached(identity)):
            with building.turn_to_make(path) as lock:
                if not visible(path):
                    building.say(f"Pulling {image}")
                    self._pull(image, identity, f"{path}.partial", lock)
                    os.replace(f"{path}.partial", path)
        return path

    def _pull(self, image: str, identity: str, path: str, lock: int) -> None:
        failure = f"{image} could not be pulled"
        with contextlib.ExitStack() as cleanup:
            if identity.startswith(_STORED):
                keeper = next((engine for engine in _keepers() if engine.inspect(identity[len(_STORED) :])), None)
                if keeper is None:
                    raise UserError(f"{image} is in no registry, and this machine does not have it.")
                building.run_tool([keeper.program, "save", "-o", f"{path}.tar", identity[len(_STORED) :]], failure)
                cleanup.callback(os.unlink, f"{path}.tar")
                origin = f"docker-archive:{path}.tar"
            else:
                origin = f"docker://{registry.parse(image).at(identity)}"
            # Its own cache would hold a second copy, in a home folder that has a quota.
            building.run_tool([self.program, "build", "--force", "--disable-cache", path, origin], failure, lock=lock)

    def source(self, image: str, identity: str) -> str:
        return os.path.abspath(self.file(image, identity))

    def running(self, run: Run) -> contextlib.AbstractContextManager[list[str]]:
        # By default the user's home and variables come in, and their ~/.local packages replace the image's.
        words = [self.program, "--quiet", "exec", "--cleanenv", "--no-mount", "home,cwd", "--pwd", run.folder or "/"]
        if run.gpus:
            words += ["--rocm" if os.path.exists("/dev/kfd") else "--nv"]
        words += [*_mounting(run.mounts), *shlex.split(environments().options), run.source, "/bin/sh"]
        return contextlib.nullcontext(words)


class Docker(Engine):
    def _ask(self, *arguments: str) -> str | None:
        done = subprocess.run([self.program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()

    @functools.cached_property
    def _security(self) -> str | None:
        return self._ask("info", "--format", "{{.SecurityOptions}}")

    def problem(self) -> str:
        return "Docker's engine does not answer `docker info`." if self._security is None else ""

    def inspect(self, name: str) -> str:
        return (self._ask("image", "inspect", "--format", "{{.Id}}", "--", name) or "").removeprefix("sha256:")

    def source(self, image: str, identity: str) -> str:
        if not image.startswith(("docker://", "docker-daemon://")):
            return self._source_of_file(image, identity)
        if identity.startswith(_STORED):
            return identity[len(_STORED) :]
        name = registry.parse(image).at(identity)
        if (self.program, name) not in _present and not self.inspect(name):
            building.say(f"Pulling {image}")
            building.run_tool([self.program, "pull", "--quiet", name], f"{image} could not be pulled")
        _present.add((self.program, name))
        return name

    def _source_of_file(self, image: str, identity: str) -> str:
        raise UserError(f"{image}: Docker cannot run a SIF file or a folder. Install Apptainer or Podman.")

    def _user(self) -> list[str]:
        """Return the flags that run it as this user. Under a rootless engine, the container's root is this user."""
        if "rootless" in (self._security or ""):
            return ["--user", "0:0"]
        return ["--user", f"{os.getuid()}:{os.getgid()}", *(f"--group-add={group}" for group in os.getgroups())]

    def _gpus(self) -> list[str]:
        return ["--gpus", _row("device=" + ",".join(given)) if (given := _given_gpus()) else "all"]

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[list[str]]:
        label = f"greenpipe={os.urandom(8).hex()}"
        words = [self.program, "run", "--rm", "--interactive", "--label", label, "--entrypoint", "/bin/sh"]
        words += [
            "--network=host",
            "--shm-size=16g",
            "--security-opt=label=disable",
            "--log-driver=none",
            *self._user(),
        ]
        words += [*(["--workdir", run.folder] if run.folder else []), *(self._gpus() if run.gpus else [])]
        words += [*_mounting(run.mounts), *shlex.split(environments().options)]
        # A container is no child of ours and outlives a killed task. So does this guard, which then kills it.
        guard = 'exec 3<&0; (cat <&3; for id in $("$0" ps -q --filter "label=$1"); do "$0" kill "$id"; done) &'
        with subprocess.Popen(
            ["sh", "-c", guard, self.program, label],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as started:
            started.wait()
            yield [*words, *(["--rootfs", f"{run.source}:O"] if run.source[0] == "/" else [run.source])]


class Podman(Docker):
    def problem(self) -> str:
        return ""

    def _source_of_file(self, image: str, identity: str) -> str:
        path, name = os.path.abspath(_file_of(image, identity)), f"localhost/greenpipe-sif:{identity}"
        if os.path.isdir(path):
            return path
        if not self.inspect(name):
            building.say(f"Importing {image}")
            if not (imported := self._ask("pull", "--quiet", f"sif:{path}")):
                raise UserError(
                    f"Podman cannot read {image}. It needs fakeroot and unsquashfs; see `podman pull sif:FILE`."
                )
            self._ask("tag", imported.split()[-1], name)
        return name

    def _user(self) -> list[str]:
        return ["--user", "0:0", "--group-add=keep-groups"]

    def _gpus(self) -> list[str]:
        return [f"--device=nvidia.com/gpu={name}" for name in _given_gpus() or ["all"]]


_KINDS: dict[str, type[Engine]] = {"apptainer": Apptainer, "singularity": Apptainer, "podman": Podman, "docker": Docker}
_present: set[tuple[str, str]] = set()


@functools.cache
def _engine(name: str, program: str) -> Engine:
    return _KINDS[name](program)


def _installed() -> list[Engine]:
    chosen = environments().engine.lower()
    if chosen and chosen not in _KINDS:
        raise UserError(f"[environments] engine: {chosen!r} is unknown. Choose from {', '.join(_KINDS)}.")
    return [_engine(name, path) for name in ([chosen] if chosen else _KINDS) if (path := shutil.which(name))]


def _keepers() -> Iterator[Docker]:
    for name in ("podman", "docker"):
        if (path := shutil.which(name)) and isinstance(engine := _engine(name, path), Docker):
            yield engine


def stored_id(name: str) -> str:
    """Return the identity of an image that was built or pulled on this machine, or an empty text."""
    return next((_STORED + found for engine in _keepers() if (found := engine.inspect(name))), "")


def available() -> Engine | None:
    return next((engine for engine in _installed() if not engine.problem()), None)


def required(image: str) -> Engine:
    if engine := available():
        return engine
    wanted = environments().engine or "Apptainer, Podman or Docker"
    cause = "".join(engine.problem() for engine in _installed()) or "None is on PATH."
    raise UserError(f"{image} needs {wanted} on {os.uname()[1]}. {cause}")
