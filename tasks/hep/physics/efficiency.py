"""A simulated sample's efficiency, with its years and polarities combined as the data have them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from contrib import UserError
from contrib.query.tables import Array
from tasks.hep.physics.tally import Row, Tally, added, efficiency
from tasks.hep.samples import ALL_YEARS, followed, values_of
from tasks.hep.schema import Varying

_CLEAR = 5.0
_DISAGREES = 3.5
"""Standard deviations between the decays that the luminosity predicts for a year and those that its data show."""
_ALIKE = 0.05
"""Efficiencies within this share of each other give nearly the same mean, however they are weighed."""


class Measured(NamedTuple):
    value: float
    error: float


@dataclass
class Share:
    """What the data of one year or polarity hold. The signal is a sum of sWeights, and has that sum's variance."""

    candidates: float = 0.0
    signal: float = 0.0
    variance: float = 0.0

    def add(self, other: "Share") -> None:
        self.candidates += other.candidates
        self.signal += other.signal
        self.variance += other.variance


@dataclass
class _Group:
    """The data and simulation that agree in every wildcard that both have."""

    efficiency: Measured
    luminosities: dict[tuple[str, ...], float]
    simulated: list[str]
    name: str = ""
    share: Share = field(default_factory=Share)
    parts: dict[str, Share] = field(default_factory=dict)
    """What `share` adds up."""


class Entering(NamedTuple):
    """One category of the fit."""

    rows: Mapping[str, Row]
    """The simulated candidates of every year and polarity that pass its cut and lie in its range."""
    wildcards: Mapping[str, str]


def _grouped(categories: Iterable[str], value: Varying, sample: str) -> dict[tuple[tuple[str, ...], float], list[str]]:
    """Group categories by the number that a mapping gives them."""
    groups: dict[tuple[tuple[str, ...], float], list[str]] = {}
    for category in categories:
        groups.setdefault(followed(value, sample, values_of(category), sample), []).append(category)
    return groups


def _denominators(tally: Tally, generated: Varying, sample: str) -> dict[str, Row]:
    """Each category's truth-matched candidates, scaled up to the generated decays if the analysis gives those."""
    rows = {category: tally.start(category) for category in tally.rows}
    for (keys, decays), categories in _grouped(rows, generated, sample).items():
        matched = sum(rows[category].candidates for category in categories)
        if not decays or not matched:
            continue
        if decays < matched:
            key = ".".join(["samples", sample, "generated", *keys])
            raise UserError(f"{key}: {decays:g} is less than the {matched:,} truth-matched candidates in the files.")
        for category in categories:
            row, factor = rows[category], decays / matched
            squares = row.squares * factor
            rows[category] = Row("", "", round(row.candidates * factor), row.weight * factor, squares, cross=squares)
    return rows


def _differ(efficiencies: Sequence[Measured]) -> bool:
    low, high = min(efficiencies), max(efficiencies)
    return high.value - low.value > max(_ALIKE * high.value, 3 * math.hypot(low.error, high.error))


def _applies(luminosity: Varying, categories: Iterable[str], sample: str) -> bool:
    """Luminosities by year say nothing of a simulation that is not split into years."""
    try:
        _grouped(categories, luminosity, sample)
    except UserError:
        return False
    return isinstance(luminosity, dict)


class Efficiency:
    """`tally` ends with the candidates that enter the fit. `shares` are the data's, by their categories."""

    def __init__(
        self, sample: str, tally: Tally, generated: Varying, luminosity: Varying, shares: Mapping[str, Share]
    ) -> None:
        self.warnings: list[str] = []
        self.warnings_of_signal: list[str] = []
        """Only a clear signal causes these, so a blind offset withholds them."""
        self._sample, self._tried = sample, _denominators(tally, generated, sample)
        self._passed = {category: rows[-1] for category, rows in tally.rows.items()}
        self._luminosity = luminosity if _applies(luminosity, tally.rows, sample) else None
        self.unknown: list[str] = []
        """The reasons why there is no efficiency and no corrected yield."""
        self._groups = self._matched(shares)
        if self.unknown:
            return
        self.is_uneven = any(_differ([other.efficiency for other in self._peers(group)]) for group in self._groups)
        """Whether parts of the data differ in efficiency, and only their signal tells how to weigh them."""
        self._follows_luminosity = self._luminosity is not None and self._luminosity_holds()
        for group in self._groups:
            is_counted = self._follows_luminosity and not self.is_uneven
            if group.efficiency.value <= 0 and not is_counted:
                self._note_missing(group.name)

    def _note_missing(self, name: str) -> None:
        self.unknown.append(
            f"{self._sample} has no selected candidate for {name or 'the fit'}. "
            "Simulate it, or leave it out with `years` or `wildcards`."
        )

    def _peers(self, group: _Group) -> list[_Group]:
        """The groups that have one luminosity between them, such as a year's polarities."""
        return [other for other in self._groups if other.luminosities == group.luminosities]

    def _pooled(self, categories: list[str], rows: Mapping[str, Row]) -> _Group | None:
        """Combine simulated categories that the data do not tell apart: by luminosity, or else as they come."""
        parts, luminosities = [], {}
        for (keys, luminosity), own in _grouped(categories, self._luminosity, self._sample).items():
            passed = added([rows[category] for category in own])
            if found := efficiency(passed, added([self._tried[category] for category in own])):
                luminosities[keys] = luminosity or 1.0
                parts.append((luminosities[keys], Measured(**found)))
        if not parts:
            return None
        return _Group(_mean(parts), luminosities, categories)

    def _mixes_unlike_years(self, categories: list[str]) -> bool:
        """Whether the simulation's sizes would decide how its years are weighed."""
        years: dict[str, list[str]] = {}
        for category in categories:
            years.setdefault(values_of(category)["year"], []).append(category)
        groups = [self._pooled(own, self._passed) for own in years.values()]
        return self._luminosity is None and _differ([group.efficiency for group in groups if group])

    def _warn_of_unlike_files(self, categories: list[str]) -> None:
        """The simulation's sizes weigh a wildcard's values if neither the data nor the luminosity has them."""
        for own in _grouped(categories, self._luminosity, self._sample).values():
            groups = [self._pooled([category], self._passed) for category in own]
            found = [group.efficiency for group in groups if group]
            warning = (
                f"The efficiency of {self._sample} differs between wildcard values that the data do not have, so "
                "their simulated sizes weigh them. If those are not as in the data, give `luminosity` for each."
            )
            if found and _differ(found) and warning not in self.warnings:
                self.warnings.append(warning)

    def _matched(self, shares: Mapping[str, Share]) -> list[_Group]:
        simulated = {category: values_of(category) for category in self._passed}
        everything = [*simulated.values(), *map(values_of, shares)]
        common = [name for name in everything[0] if all(each.get(name, ALL_YEARS) != ALL_YEARS for each in everything)]
        groups: dict[tuple[str, ...], _Group] = {}
        for category, share in shares.items():
            key = tuple(values_of(category)[name] for name in common)
            if key not in groups:
                own = [each for each, values in simulated.items() if tuple(values[name] for name in common) == key]
                group = self._pooled(own, self._passed)
                if group is None:
                    self._note_missing(" ".join(key))
                    return []
                if self._mixes_unlike_years(own):
                    self.unknown.append(
                        f"the efficiency of {self._sample} differs by year, and the data have no years. "
                        "Give `luminosity`, or put {year} in the data's path."
                    )
                else:
                    self._warn_of_unlike_files(own)
                group.name = " ".join(key)
                groups[key] = group
            if share.candidates and groups[key].efficiency.value <= 0:
                self._note_missing(groups[key].name)
            groups[key].share.add(share)
            groups[key].parts[category] = share
        return list(groups.values())

    @property
    def is_clear(self) -> bool:
        variance = sum(group.share.variance for group in self._groups)
        return sum(group.share.signal for group in self._groups) > _CLEAR * math.sqrt(variance) > 0

    def _size(self, share: Share) -> float:
        """A faint or hidden signal is taken to follow the candidates."""
        return share.signal if self.is_clear else share.candidates

    def _decays_in(self, group: _Group) -> float:
        if not group.share.candidates:
            return 0.0
        return self._size(group.share) / group.efficiency.value

    def _decays_by_data(self) -> list[float]:
        """Return numbers that are in proportion to each group's decays."""
        return [self._decays_in(group) for group in self._groups]

    def _decays_by_luminosity(self) -> list[float]:
        """Peers divide their luminosity as their data do."""
        found = []
        for group in self._groups:
            together = sum(max(self._decays_in(other), 1e-9) for other in self._peers(group))
            found.append(sum(group.luminosities.values()) * max(self._decays_in(group), 1e-9) / together)
        return found

    def _luminosity_holds(self) -> bool:
        """Compare the luminosities with the signal. They differ if, say, the cross-section has changed."""
        if not self.is_clear:
            return True
        due = [
            decays * group.efficiency.value
            for decays, group in zip(self._decays_by_luminosity(), self._groups, strict=True)
        ]
        scale = sum(group.share.signal for group in self._groups) / sum(due)
        for expected, group in zip(due, self._groups, strict=True):
            share, (value, error) = group.share, group.efficiency
            if value <= 0:
                continue
            variance = share.variance or expected * scale  # a year with no candidates has the Poisson error
            spread = math.sqrt(variance + (expected * scale * error / value) ** 2)
            if abs(share.signal - expected * scale) > _DISAGREES * spread:
                self.warnings_of_signal.append(
                    f"The signal is not in proportion to luminosity times the efficiency of {self._sample}, "
                    "so the years were combined by their signal."
                )
                return False
        return True

    def _decays(self) -> list[float]:
        return self._decays_by_luminosity() if self._follows_luminosity else self._decays_by_data()

    def overall(self) -> Measured:
        decays = self._decays()
        value, error = _mean(list(zip(decays, (group.efficiency for group in self._groups), strict=True)))
        if self._follows_luminosity or not self.is_clear:
            return Measured(value, error)
        of_shares = sum(group.share.variance * (1 - value / group.efficiency.value) ** 2 for group in self._groups)
        return Measured(value, math.sqrt(error**2 + of_shares / sum(decays) ** 2))

    def _into(self, entering: Entering) -> Measured:
        """The share of all decays that enter one category, with the Poisson error of its simulated candidates."""
        parts = []
        for group, decays in zip(self._groups, self._decays(), strict=True):
            sizes = {name: max(self._size(share), 1e-9) for name, share in group.parts.items()}
            inside = sum(size for name, size in sizes.items() if entering.wildcards.items() <= values_of(name).items())
            value, error = 0.0, 0.0
            pooled = self._pooled(group.simulated, entering.rows)
            if pooled and pooled.efficiency.value > 0:
                row = added([entering.rows[name] for name in group.simulated])
                value = pooled.efficiency.value * inside / sum(sizes.values())
                error = value * math.sqrt(row.squares) / row.weight
            parts.append((decays, Measured(value, error)))
        return _mean(parts)

    def by_category(self, categories: Sequence[Entering]) -> tuple[Array, Array]:
        """Divide the efficiency among the categories of the fit. Give the parts and their covariance."""
        values, errors = np.array([self._into(entering) for entering in categories]).T
        total, passed = self.overall(), added(list(self._passed.values()))
        # A category that no simulated candidate enters might have had one.
        errors = np.maximum(errors, total.value * passed.squares / passed.weight**2)
        fractions = values / values.sum()
        moves = np.eye(len(values)) - fractions[:, None]  # what one category gains, at a given total, the others lose
        return total.value * fractions, total.error**2 * np.outer(fractions, fractions) + (moves * errors**2) @ moves.T

    def corrected(self, fitted: Measured) -> Measured:
        """The number of decays behind a fitted yield. Its error has the fit's and the simulation's."""
        value, error = self.overall()
        if self._follows_luminosity and (self.is_clear or not self.is_uneven):
            return Measured(fitted.value / value, math.hypot(fitted.error, fitted.value * error / value) / value)
        # Each group's signal is divided by its own efficiency, which is right however faint the signal is.
        groups = [(group.share, *group.efficiency) for group in self._groups]
        decays = fitted.value / value + sum(share.signal * (1 / own - 1 / value) for share, own, _ in groups)
        of_sweights = sum(share.variance for share, _, _ in groups)
        in_yield = min(fitted.error**2 / of_sweights, 1) if of_sweights else 1
        variance = (fitted.error / value) ** 2
        for share, own, own_error in groups:
            excess = 1 / own - 1 / value
            variance += share.variance * excess * (excess + 2 * in_yield / value)
            variance += (share.signal * own_error / own**2) ** 2
        return Measured(decays, math.sqrt(variance))


def _mean(parts: list[tuple[float, Measured]]) -> Measured:
    total = sum(weight for weight, _ in parts)
    value = sum(weight * part.value for weight, part in parts) / total
    return Measured(value, math.hypot(*(weight * part.error for weight, part in parts)) / total)
