"""An image's identity: a text that changes when its content does, and is the same under every engine."""

import functools
import os
from stat import S_ISDIR

from contrib.digests import digest_of
from contrib.engine.outputs import staging
from contrib.engine.state import stamps
from contrib.environments import building, engines, last_seen, registry
from contrib.errors import UserError

ABSENT = "absent"


def is_local(image: str) -> bool:
    return "://" not in image


def identity(image: str) -> str:
    """Return an image's identity, or `ABSENT` for a path with nothing at it. A registry is asked once in a run."""
    if is_local(image):
        return _of_path(os.path.expanduser(image))
    found = _named(image)
    if isinstance(found, UserError):
        raise found
    return found


def forget(*, registries: bool) -> None:
    _of_folder.cache_clear()
    if registries:
        _named.cache_clear()


def _of_path(path: str) -> str:
    if os.path.isdir(path):
        return _of_folder(path)
    try:
        return _of_file(path, stamps.stat_stamps([(path, os.stat(path))])[path])
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT


@functools.cache
def _of_file(path: str, stat: str) -> str:
    known = last_seen.recall(path)
    return (
        known.identity
        if known.stat == stat
        else last_seen.remember(last_seen.Sighting(path, stamps.hash_file(path), stat))
    )


@functools.cache
def _of_folder(path: str) -> str:
    real = os.path.realpath(path)
    if real.startswith("/cvmfs/") and "/.flat/" in real:  # named after its digest, and slow to walk
        return digest_of(real)
    # Links are not followed: inside the image they mean other files than here.
    found = [(path[len(real) :], os.lstat(path)) for path in staging.entries(real)]
    return stamps.combined(stamps.stat_stamps(pair for pair in found if not S_ISDIR(pair[1].st_mode)))


@functools.cache
def _named(image: str) -> str | UserError:
    scheme, _, name = image.partition("://")
    if scheme == "docker":
        return _of_tag(image)
    if scheme == "docker-daemon":
        return engines.stored_id(name) or UserError(f"{image}: neither Podman nor Docker has this image.")
    if scheme in ("library", "oras", "shub"):
        return UserError(f"{image}: fetch it with `apptainer pull image.sif {image}`, and name that file.")
    from contrib.storage import access

    entry = access.stat(image)
    return digest_of([image, entry.stamp]) if entry else UserError(f"The image {image} does not exist.")


def _of_tag(image: str) -> str | UserError:
    reference = registry.parse(image)
    try:
        return reference.digest or last_seen.remember(last_seen.Sighting(image, registry.digest_now(reference)))
    except registry.Unanswered as cause:
        if last := last_seen.recall(image).identity:
            building.say(f"{image}: {cause}, so this run keeps to {last[:19]}, which the tag last stood for.")
            return last
        advice = "Check the name and your login, or name a SIF file."
        return engines.stored_id(image.removeprefix("docker://")) or UserError(f"{image}: {cause}. {advice}")
