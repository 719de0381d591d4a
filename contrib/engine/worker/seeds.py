"""Each task draws its own random numbers. If the project has seeded a generator, they are the same in every run."""

import sys

from contrib.digests import digest_of

_states: dict[str, str] = {}


def note_state() -> None:
    """Note the generators' states. The driver calls this once the project's modules have been imported."""
    _states.clear()
    if random := sys.modules.get("random"):
        _states["random"] = digest_of(random.getstate())
    if numpy_random := sys.modules.get("numpy.random"):
        _states["numpy.random"] = digest_of([numpy_random.get_state()[1].tolist(), numpy_random.get_state()[2]])


def for_attempt(key: str, failures: int) -> dict[str, str]:
    return {name: digest_of((state, key, failures)) for name, state in _states.items()}


def apply(seeds: dict[str, str]) -> None:
    """Seed the generators in the task's process."""
    for name, text in seeds.items():
        if module := sys.modules.get(name):
            module.seed(int(text, 16) if name == "random" else list(bytes.fromhex(text)))
