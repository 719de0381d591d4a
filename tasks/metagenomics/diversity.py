"""Alpha and beta diversity of species, and an ordination of the samples."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import pdist, squareform

from tasks.metagenomics import plots
from tasks.metagenomics.writing import write_tsv

_MOST_GROUPS = 10


def proportions(species: Mapping[str, Mapping[str, float]]) -> tuple[list[str], np.ndarray]:
    """Return the samples that have any species, and a row for each that adds up to 1. UNCLASSIFIED is no species."""
    names = sorted({name for shares in species.values() for name in shares} - {"UNCLASSIFIED"})
    rows = np.array([[shares.get(name, 0.0) for name in names] for shares in species.values()])
    has_species = rows.sum(axis=1) > 0
    rows = rows[has_species]
    samples = [sample for sample, kept in zip(species, has_species, strict=True) if kept]
    return samples, rows / rows.sum(axis=1, keepdims=True)


def alpha(shares: np.ndarray) -> tuple[int, float, float]:
    """Return one sample's richness, Shannon index and Gini-Simpson index."""
    present = shares[shares > 0]
    return len(present), float(np.sum(present * np.log(1 / present))), float(1 - np.sum(present**2))


def distances(rows: np.ndarray, metric: str) -> np.ndarray:
    if len(rows) < 2:
        return np.zeros((len(rows), len(rows)))
    return np.asarray(squareform(pdist(rows, metric)))


def principal_coordinates(distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's place on the first two axes, and each axis' share of the positive eigenvalues."""
    if not distance.any():
        return np.zeros((len(distance), 2)), np.zeros(2)
    centred = -0.5 * distance**2
    centred = centred - centred.mean(axis=0) - centred.mean(axis=1, keepdims=True) + centred.mean()
    values, vectors = eigh(centred)
    values = np.where(values > 1e-10 * values.max(), values, 0)[::-1]
    points = vectors[:, ::-1][:, :2] * np.sqrt(values[:2])
    # An axis has no direction of its own. This choice gives the same picture on every machine.
    points *= np.where(points[0] < 0, -1, 1)
    return points + 0.0, values[:2] / values.sum()


def grouping_column(details: Mapping[str, Mapping[str, str]]) -> str:
    """Return the first of the sheet's columns that puts the samples into a few groups, or an empty text."""
    for column in dict.fromkeys(name for row in details.values() for name in row):
        values = {row.get(column, "") for row in details.values()}
        if 1 < len(values) <= _MOST_GROUPS and len(values) < len(details):
            return column
    return ""


def write_diversity(
    species: Mapping[str, Mapping[str, float]],
    details: Mapping[str, Mapping[str, str]],
    colour_by: str | None,
    paths: Mapping[str, str],
) -> None:
    """A sample with no species has empty indices, and is left out of the distances."""
    samples, rows = proportions(species)
    indices = dict(zip(samples, map(alpha, rows), strict=True))
    lines = [(sample, *indices.get(sample, (0, None, None))) for sample in species]
    write_tsv(paths["alpha_diversity.tsv"], [("sample", "richness", "shannon", "simpson"), *lines])

    bray_curtis = distances(rows, "braycurtis")
    for name, matrix in (("bray_curtis.tsv", bray_curtis), ("jaccard.tsv", distances(rows > 0, "jaccard"))):
        named = ((sample, *row) for sample, row in zip(samples, matrix.tolist(), strict=True))
        write_tsv(paths[name], [("sample", *samples), *named])

    coordinates, explained = principal_coordinates(bray_curtis)
    points = dict(zip(samples, coordinates.tolist(), strict=True))
    placed = ((sample, *point) for sample, point in points.items())
    write_tsv(paths["ordination.tsv"], [("sample", "pco1", "pco2"), *placed])
    column = colour_by or grouping_column(details)
    groups = {sample: row.get(column, "") for sample, row in details.items()}
    plots.ordination(points, explained.tolist(), groups, column, paths["ordination.png"])
