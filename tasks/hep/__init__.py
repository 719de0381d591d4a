"""A particle-physics analysis: FitResults, NetworkScan, their stages, and Candidates for your own tasks."""

from tasks.hep.candidates import Candidates
from tasks.hep.results import FitResults
from tasks.hep.scan import NetworkScan

__all__ = ["Candidates", "FitResults", "NetworkScan"]
