"""The benchmark's models in RooFit, which starts from the true values. Usage: with_roofit.py MODEL fit|toys NUMBER"""

import json
import sys
import time

import numpy as np
import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
kind, job, number = sys.argv[1], sys.argv[2], int(sys.argv[3])
with open("truth.json") as file:
    truth = json.load(file)


def limits(name, value):
    if "yield" in name or name == "R":
        return -0.2 * value * ("comb" not in name), 3 * value
    ranges = {"mean": (5200, 5350), "sigma": (5, 50), "alpha": (0.1, 6), "n": (0.5, 60), "slope": (-0.01, 0)}
    return ranges[name.split("_")[1]]


mass = ROOT.RooRealVar("m", "", 5000, 5700)
p = {name: ROOT.RooRealVar(name, "", value, *limits(name, value)) for name, value in truth.items()}
kept, options = [], {"Extended": True, "EvalBackend": "cpu", "PrintLevel": -1}


def keep(made):
    kept.append(made)
    return made


if kind == "single":
    peak = ROOT.RooGaussian("peak", "", mass, p["peak_mean"], p["peak_sigma"])
    smooth = ROOT.RooExponential("smooth", "", mass, p["comb_slope"])
    model = ROOT.RooAddPdf("model", "", [peak, smooth], [p["peak_yield"], p["comb_yield"]])
    observables = ROOT.RooArgSet(mass)
else:
    category = ROOT.RooCategory("category", "", {name: index for index, name in enumerate("abcd")})
    model, observables = ROOT.RooSimultaneous("model", "", category), ROOT.RooArgSet(mass, category)
    shifted = ROOT.RooAddition("shifted", "", [p["peak_mean"], ROOT.RooFit.RooConst(87.2)])
    for name in "abcd":
        sigma, size = p[f"peak_sigma_{name}"], p[f"peak_yield_{name}"]
        shapes = [
            keep(ROOT.RooCBShape(f"peak_{name}", "", mass, p["peak_mean"], sigma, p["peak_alpha"], p["peak_n"])),
            keep(ROOT.RooGaussian(f"second_{name}", "", mass, shifted, sigma)),
            keep(ROOT.RooExponential(f"comb_{name}", "", mass, p[f"comb_slope_{name}"])),
        ]
        yields = [size, keep(ROOT.RooProduct(f"second_yield_{name}", "", [p["R"], size])), p[f"comb_yield_{name}"]]
        model.addPdf(keep(ROOT.RooAddPdf(f"sum_{name}", "", shapes, yields)), name)
    constraints = [
        keep(ROOT.RooGaussian(f"on_{name}", "", p[name], ROOT.RooFit.RooConst(value), ROOT.RooFit.RooConst(error)))
        for name, value, error in (("peak_alpha", 1.7, 0.05), ("peak_n", 4.0, 0.3))
    ]
    options["ExternalConstraints"] = ROOT.RooArgSet(*constraints)


def reset():
    for name, value in truth.items():
        p[name].setVal(value)
        p[name].removeError()


if job == "fit":
    columns = dict(np.load("events.npz"))
    data = ROOT.RooDataSet.from_numpy({each.GetName(): columns[each.GetName()] for each in observables}, observables)
    # PyROOT compiles on the first call, which must not be timed.
    model.fitTo(data.reduce(EventRange=(0, 200)), MaxCalls=5, Offset=True, Save=True, **options)
    reset()
    began = time.process_time()
    result = model.fitTo(data, Offset=True, Save=True, **options)
    seconds = time.process_time() - began
    assert result.status() == 0
    found = {name: [each.getVal(), each.getError()] for name, each in p.items()}
else:

    def new_study():
        fitting = ROOT.RooFit.FitOptions(**{name: value for name, value in options.items() if name != "PrintLevel"})
        return ROOT.RooMCStudy(model, observables, ROOT.RooFit.Extended(), ROOT.RooFit.Silence(), keep(fitting))

    keep(new_study()).generateAndFit(1)
    reset()
    began = time.process_time()
    study = new_study()
    study.generateAndFit(number)
    seconds, found = time.process_time() - began, study.fitParDataSet().numEntries()
print(json.dumps([seconds, found, ROOT.__version__]))
