"""The analyses that ship with greenpipe. Importing this loads no numeric library."""

# The analyses are imported by name. With a search, which parsing cannot follow, each would count as code of the others.
from tasks import climate, hep, metagenomics, query, rebuild

__all__ = ["climate", "hep", "metagenomics", "query", "rebuild"]
