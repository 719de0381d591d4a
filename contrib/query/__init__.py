"""func_adl queries over ROOT and Parquet files. Importing this loads no numeric library."""

from contrib.query.dataset import Dataset

__all__ = ["Dataset"]
