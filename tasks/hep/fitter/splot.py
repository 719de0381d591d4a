"""sWeights: a weight for each event under which the other components cancel, in variables unrelated to the mass."""

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter.model import Mixture, Point
from tasks.hep.fitter.shapes import quadrature


class SWeights:
    """The custom orthogonal weights of Dembinski, Kenzie, Langenbruch and Schmelling (2022), for one category.

    They rest on the shapes alone, so they hold for any part of the sample, such as a year with few candidates.
    """

    def __init__(self, mixture: Mixture, point: Point) -> None:
        self._mixture, self._point = mixture, point
        self._rows = {term.component: row for row, (term, _) in enumerate(mixture.parts)}
        sizes = mixture.yields(point)
        # Any positive mixture gives right weights, and the fitted one gives the smallest variance.
        self._sizes = np.maximum(sizes, 1e-6 * np.abs(sizes).sum())
        x, widths = quadrature(mixture.low, mixture.high, 2000)
        shapes = mixture.shapes(x, point)
        overlaps = (self._shares(shapes) * widths) @ shapes.T
        scale = np.sqrt(np.outer(np.diag(overlaps), np.diag(overlaps)))
        self._inverse = np.linalg.pinv(overlaps / scale, 1e-10, hermitian=True) / scale

    def _shares(self, shapes: Array) -> Array:
        return np.asarray(shapes / np.maximum(self._sizes @ shapes, 1e-250))

    def of(self, component: str, x: Array) -> Array:
        """The weights at values within the range. Multiply them by any event weight."""
        if component not in self._rows:
            return np.zeros(len(x))
        return np.asarray(self._inverse[self._rows[component]] @ self._shares(self._mixture.shapes(x, self._point)))
