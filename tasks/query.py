"""Makes `luigi --module tasks Query` work."""

from contrib.query.task import Query

__all__ = ["Query"]
