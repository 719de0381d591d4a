"""The analyses that ship with greenpipe. Importing this loads no numeric library."""

# By name and not by a search: an import that parsing cannot follow would make every analysis count in the others' code.
from tasks import climate, hep, metagenomics, query, rebuild

__all__ = ["climate", "hep", "metagenomics", "query", "rebuild"]
