"""sWeights: a weight for each event under which the background cancels in variables unrelated to the mass."""

from collections.abc import Callable

import numpy as np

from contrib.query.tables import Array
from tasks.hep.physics.events import is_inside
from tasks.hep.physics.fitting import Fitted


def signal_weights(fitted: Fitted) -> Callable[[Array], Array]:
    """The sWeight as a function of the observable; zero outside the fit range. Multiply it by any event weight."""
    model, point = fitted.model, fitted.values

    def shares(x: Array) -> Array:
        pdfs = np.array([part.pdf(x, point) for part in model.components.values()])
        return np.asarray(pdfs / ([point[part.yield_name] for part in model.components.values()] @ pdfs))

    information = np.zeros((2, 2))
    for x, weights in fitted.events.blocks():
        block = shares(x)
        information += (block if weights is None else block * weights) @ block.T
    signal_row = np.linalg.inv(information)[0]

    def weigh(x: Array) -> Array:
        inside, weights = is_inside(x, (model.low, model.high)), np.zeros(len(x))
        weights[inside] = signal_row @ shares(x[inside].astype(float))
        return weights

    return weigh
