"""func_adl queries over ROOT and Parquet files. Importing this loads no numeric library."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contrib.query.dataset import Dataset

__all__ = ["Dataset"]


def __getattr__(name: str) -> Any:
    if name != "Dataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from contrib.query.dataset import Dataset

    return Dataset
