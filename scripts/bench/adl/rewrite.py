"""`rewrite.py INPUT FORMAT COUNT OUTPUT` has ROOT write events with its own baskets, pages and clusters."""

import sys

import ROOT

source, kind, count, output = sys.argv[1:]
options = ROOT.RDF.RSnapshotOptions()
algorithms = ROOT.RCompressionSetting.EAlgorithm
settings = {"zlib": (algorithms.kZLIB, 1), "lzma": (algorithms.kLZMA, 4), "rntuple": (algorithms.kZSTD, 5)}
options.fCompressionAlgorithm, options.fCompressionLevel = settings[kind]
if kind == "rntuple":
    options.fOutputFormat = ROOT.RDF.ESnapshotOutputFormat.kRNTuple
ROOT.RDataFrame("Events", source).Range(int(count)).Snapshot("Events", output, "", options)
