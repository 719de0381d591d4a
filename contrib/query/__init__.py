"""func_adl queries over ROOT, Parquet and CSV files. Importing this loads no numeric library."""

from contrib.query.dataset import Dataset
from contrib.query.schema import QueryWarning

__all__ = ["Dataset", "QueryWarning"]
