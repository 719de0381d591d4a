"""The limit on a narrow state beside the psi(2S), by zfit and hepstats. Usage: with_hepstats.py CSV_FILE"""

import json
import sys
from typing import ClassVar

import numpy as np
import pandas as pd
import zfit
from hepstats.hypotests import UpperLimit
from hepstats.hypotests.calculators import AsymptoticCalculator
from hepstats.hypotests.parameters import POI, POIarray


class Calculator(AsymptoticCalculator):
    """Its Asimov sample is weighted points. Through the binned model of zfit, it does not end in ten minutes."""

    UNBINNED_TO_BINNED_LOSS: ClassVar = {}


zfit.run.set_graph_mode(False)
space, masses = zfit.Space("M", 3.5, 3.9), pd.read_csv(sys.argv[1])["M"].to_numpy()
searched = zfit.Parameter("searched", 0, -500, 500, step_size=10)
mean, sigma = zfit.Parameter("mean", 3.68, 3.6, 3.8), zfit.Parameter("sigma", 0.03, 0.01, 0.1)
parts = [
    zfit.pdf.Gauss(mean, sigma, space, extended=zfit.Parameter("peak", 1400, 0, 5000)),
    zfit.pdf.Gauss(3.8717, 0.034, space, extended=searched),
    zfit.pdf.Exponential(zfit.Parameter("slope", -1, -10, 10), space, extended=zfit.Parameter("comb", 2500, 0, 9000)),
]
loss = zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF(parts), zfit.Data.from_numpy(space, masses))
minimiser = zfit.minimize.Minuit(gradient=True)
calculator = Calculator(minimiser.minimize(loss), minimiser, asimov_bins=400)
test = UpperLimit(calculator, POIarray(searched, np.linspace(20, 200, 13)), POI(searched, 0), qtilde=True)
print(json.dumps({name: float(value) for name, value in test.upperlimit(alpha=0.05, CLs=True).items()}))
