"""Reading a sample's candidates into the categories of a fit."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from contrib import UserError
from contrib.query.tables import Array, Chunk
from tasks.hep import trees
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import Channel
from tasks.hep.physics.events import code_of, count_by_category, hashed, is_inside
from tasks.hep.physics.tally import Row, Tally
from tasks.hep.recipe import expression
from tasks.hep.samples import ALL_YEARS, values_of
from tasks.hep.schema import CATEGORY, CUT_WEIGHT, EVENT, WEIGHT


def in_cut(chunk: Chunk, channel: Channel, observable: str) -> Array:
    inside = is_inside(chunk[observable], channel.range)
    if not channel.cut:
        return inside
    cut = expression(channel.cut, f"fit.categories.{channel.name}")
    return np.asarray(inside & cut.mask(Chunk({name: chunk[name] for name in cut.names}, chunk.entries, chunk.file)))


def refuse_overlap(channels: Sequence[Channel], masks: Sequence[Array]) -> None:
    for (first, one), (second, other) in itertools.combinations(zip(channels, masks, strict=True), 2):
        if (one & other).any():
            raise UserError(f"fit.categories: {first.name} and {second.name} overlap, so candidates would count twice.")


def empty_category(channel: Channel) -> str:
    return f"category {channel.name} is empty: no candidate of {channel.sample} passes its cut and lies in its range."


def has_wildcards(category: str, channel: Channel) -> bool:
    """Whether some files belong to a fit's category. Simulation that lacks a wildcard serves each of its values."""
    own = values_of(category)
    return all(own.get(name, ALL_YEARS) in (value, ALL_YEARS) for name, value in channel.wildcards.items())


def columns_for(channels: Sequence[Channel], observable: str) -> set[str]:
    cuts = [expression(channel.cut, f"fit.categories.{channel.name}") for channel in channels if channel.cut]
    return {observable}.union(*(cut.names for cut in cuts))


@dataclass(frozen=True)
class Selected:
    """The files of one sample's selected candidates."""

    paths: Sequence[str]
    tally: Tally
    observable: str

    def masks(self, chunk: Chunk, channels: Sequence[Channel]) -> list[Array]:
        return [in_cut(chunk, channel, self.observable) & self._has_wildcards(chunk, channel) for channel in channels]

    def _has_wildcards(self, chunk: Chunk, channel: Channel) -> Array | bool:
        if not channel.wildcards:
            return True
        codes = [code_of(category) for category in self.tally.rows if has_wildcards(category, channel)]
        return np.isin(chunk[CATEGORY], codes)

    def chunks(self, channels: Sequence[Channel], *others: str) -> Iterator[tuple[Chunk, list[Array]]]:
        """Some rows at a time, with a mask for each category."""
        names = columns_for(channels, self.observable) | {CATEGORY, *others}
        for path in self.paths:
            for chunk in trees.chunks_of(path, names | ({WEIGHT, CUT_WEIGHT} & trees.columns_of(path).keys())):
                yield chunk, self.masks(chunk, channels)

    def columns(self, channels: Sequence[Channel], *others: str, pooled: bool = False) -> list[Mapping[str, Array]]:
        """For each category, or for all together: the observable, any weights, and other columns."""
        names = [self.observable, *others]
        parts: list[dict[str, list[Array]]] = [{name: [] for name in names} for _ in channels[: 1 if pooled else None]]
        for chunk, masks in self.chunks(channels, *others):
            for part, mask in zip(parts, [np.logical_or.reduce(masks)] if pooled else masks, strict=True):
                for name in {*names, *({WEIGHT} & chunk.keys())}:
                    part.setdefault(name, []).append(chunk[name][mask])
        return [{name: np.concatenate([np.zeros(0), *part.pop(name)]) for name in list(part)} for part in parts]

    def events(self, channels: Sequence[Channel], *, pooled: bool = False) -> list[Events]:
        found = []
        for columns in self.columns(channels, pooled=pooled):
            weights = columns.get(WEIGHT)
            is_plain = weights is None or (weights == 1).all()
            found.append(Events(columns[self.observable], None if is_plain else weights).in_order())
        return found

    def entering(self, channels: Sequence[Channel], *, may_overlap: bool) -> dict[str, Row]:
        """The last row of the cut flow."""
        ranges = dict.fromkeys(f"{each.range[0]:g} <= {self.observable} <= {each.range[1]:g}" for each in channels)
        text = " or ".join(ranges) + (", in a category" if any(channel.cut for channel in channels) else "")
        rows = {category: Row("fit_range", text) for category in self.tally.rows}
        for chunk, masks in self.chunks(channels):
            if not may_overlap:
                refuse_overlap(channels, masks)
            count_by_category(rows, chunk.where(np.logical_or.reduce(masks)))
        return rows

    def entering_each(self, channels: Sequence[Channel]) -> list[dict[str, Row]]:
        """The same row for each category by itself."""
        found = [{category: Row("fit_range") for category in self.tally.rows} for _ in channels]
        for chunk, masks in self.chunks(channels):
            for rows, mask in zip(found, masks, strict=True):
                count_by_category(rows, chunk.where(mask))
        return found

    def marks(self, channels: Sequence[Channel]) -> Array:
        """A number for each candidate in these categories, which is the same in any sample that reads its file."""
        found = [np.zeros(0, np.uint64)]
        for chunk, masks in self.chunks(channels, EVENT):
            found.append(hashed(chunk[EVENT], chunk[self.observable])[np.logical_or.reduce(masks)])
        return np.concatenate(found)

    def span(self) -> str:
        """Return a sentence for an error message, with the range of the selected candidates."""
        values = np.concatenate([trees.column(path, self.observable) for path in self.paths])
        return f" The selected ones span {values.min():.6g} to {values.max():.6g}." if len(values) else ""
