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


class Efficiency:
    """`tally` ends with the candidates that enter the fit. `shares` are the data's, by their categories."""

    def __init__(
        self, sample: str, tally: Tally, generated: Varying, luminosity: Varying, shares: Mapping[str, Share]
    ) -> None:
        self.warnings: list[str] = []
        self._sample, self._tried = sample, _denominators(tally, generated, sample)
        self._passed = {category: rows[-1] for category, rows in tally.rows.items()}
        has_years = all(values_of(category)["year"] != ALL_YEARS for category in tally.rows)
        self._luminosity = luminosity if has_years else None
        self._groups = self._matched({name: share for name, share in shares.items() if share.candidates})
        self._follows_luminosity = isinstance(self._luminosity, dict) and self._luminosity_holds()

    def _pooled(self, categories: list[str], rows: Mapping[str, Row]) -> _Group | None:
        """Combine simulated categories that the data do not tell apart: by luminosity, or else as they come."""
        parts, luminosities = [], {}
        for (keys, luminosity), own in _grouped(categories, self._luminosity, self._sample).items():
            passed = added([rows[category] for category in own])
            if found := efficiency(passed, added([self._tried[category] for category in own])):
                luminosities[keys] = luminosity or 1.0
                parts.append((luminosities[keys], Measured(**found)))
        if not any(part.value > 0 for _, part in parts):
            return None
        return _Group(_mean(parts), luminosities, categories)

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
                    self.warnings.append(f"{self._sample} has nothing for {' '.join(key)}, which gets its average.")
                    self._luminosity = None
                    group = self._pooled(list(simulated), self._passed)
                if group is None:
                    raise UserError(f"samples.{self._sample}: no candidate enters the fit, so it has no efficiency.")
                groups[key] = group
            groups[key].share.add(share)
            groups[key].parts[category] = share
        return list(groups.values())

    @property
    def _is_clear(self) -> bool:
        variance = sum(group.share.variance for group in self._groups)
        return sum(group.share.signal for group in self._groups) > _CLEAR * math.sqrt(variance) > 0

    def _size(self, share: Share) -> float:
        """A faint or hidden signal is taken to follow the candidates."""
        return share.signal if self._is_clear else share.candidates

    def _decays_by_data(self) -> list[float]:
        """In proportion to each group's decays."""
        return [self._size(group.share) / group.efficiency.value for group in self._groups]

    def _decays_by_luminosity(self) -> list[float]:
        """Groups with one luminosity between them, such as a year's polarities, divide it as their data do."""
        pairs = list(zip(self._groups, self._decays_by_data(), strict=True))
        found = []
        for group, decays in pairs:
            together = sum(max(own, 1e-9) for other, own in pairs if other.luminosities == group.luminosities)
            found.append(sum(group.luminosities.values()) * max(decays, 1e-9) / together)
        return found

    def _luminosity_holds(self) -> bool:
        """Compare the luminosities with the signal. They differ if, say, the cross-section has changed."""
        if not self._is_clear:
            return True
        due = [
            decays * group.efficiency.value
            for decays, group in zip(self._decays_by_luminosity(), self._groups, strict=True)
        ]
        scale = sum(group.share.signal for group in self._groups) / sum(due)
        for expected, group in zip(due, self._groups, strict=True):
            share, (value, error) = group.share, group.efficiency
            spread = math.sqrt(share.variance + (expected * scale * error / value) ** 2)
            if abs(share.signal - expected * scale) > _DISAGREES * spread:
                self.warnings.append(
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
        if self._follows_luminosity or not self._is_clear:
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
            if pooled := self._pooled(group.simulated, entering.rows):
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
        if self._follows_luminosity:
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
