"""Reductions of GHCN-Daily data, a base for your own, and `load_daily` for looking at the observations themselves."""

from tasks.climate.loading import load_daily
from tasks.climate.own_reduction import StationReduction
from tasks.climate.station_summaries import StationSummaries
from tasks.climate.temperature_range import TemperatureRange

__all__ = ["StationReduction", "StationSummaries", "TemperatureRange", "load_daily"]
