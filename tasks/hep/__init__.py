"""A particle-physics analysis: FitResults, NetworkScan and their stages."""
