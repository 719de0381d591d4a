"""The seeds of a property test."""

import pytest


def seeds(*, quick, in_ci, total):
    """A plain run takes the first `quick` seeds, CI the first `in_ci`, and `scripts/test --all` takes all."""
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, in_ci)]
    long = [pytest.param(seed, marks=[pytest.mark.slow, pytest.mark.long]) for seed in range(in_ci, total)]
    return [*range(quick), *slow, *long]
