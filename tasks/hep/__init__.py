"""A particle-physics analysis: FitResults, NetworkScan and their stages."""

from tasks.hep.results import FitResults
from tasks.hep.scan import NetworkScan

__all__ = ["FitResults", "NetworkScan"]
