"""Masking private values in the names and contents of files, just before the model is shown."""

import dataclasses
import functools

from contrib.engine.base.masking import fit_to_share
from contrib.watch.model.results import Result
from contrib.watch.model.standing import Standing


def mask(standing: Standing, results: list[Result]) -> None:
    """Files cannot be found by these names afterwards, so this comes last."""
    masked = functools.partial(fit_to_share, private=standing.private)
    for result in results:
        result.name, result.cause = masked(result.name), masked(result.cause)
        if preview := result.preview:
            rows = [list(map(masked, row)) for row in preview.rows]
            result.preview = dataclasses.replace(preview, rows=rows, text=masked(preview.text))
    if not standing.private:
        return
    for recipe in standing.table.recipes:
        recipe.used = [(kind, masked(name), stamp) for kind, name, stamp in recipe.used]
    for row in standing.table.tasks:
        row.outputs = [(masked(name), stamp) for name, stamp in row.outputs]
        row.reasons = list(map(masked, row.reasons))
        if row.attempt:
            row.attempt.reasons = list(map(masked, row.attempt.reasons))
