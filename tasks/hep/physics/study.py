"""The search for an architecture with Optuna, which goes on from where it was killed."""

import os
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from contrib.files import whole_path
from tasks.hep.records import read_json, write_json

SPACE: dict[str, BaseDistribution] = {
    "depth": IntDistribution(1, 3),
    "width": IntDistribution(8, 48, step=8),
    "learning_rate": FloatDistribution(5e-3, 8e-2, log=True),
}
_RANDOM_TRIALS = 3


def search(loss: Callable[[dict[str, Any]], float], trials: int, seed: int, progress: str) -> list[dict[str, Any]]:
    """Each trial's architecture and loss. Finished trials are kept in the file `progress`.

    A trial's proposal depends only on the seed and the trials before it, so a resumed study equals an unbroken one.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    done: list[dict[str, Any]] = read_json(progress)["trials"] if os.path.exists(progress) else []
    if done:
        print(f"Resuming after {len(done)} finished trials.")
    while len(done) < trials:
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=(seed * 7919 + len(done)) % 2**32)
        study = optuna.create_study(sampler=sampler)
        for trial in done:
            study.add_trial(optuna.create_trial(params=trial["architecture"], distributions=SPACE, value=trial["loss"]))
        architecture = study.ask(SPACE).params
        done.append({"architecture": architecture, "loss": loss(architecture)})
        print(f"Trial {len(done)} of {trials}: {done[-1]}")
        with whole_path(progress) as draft:
            write_json(draft, {"trials": done})
    return done
