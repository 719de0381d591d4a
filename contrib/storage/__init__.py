"""Inputs and outputs on S3, XRootD, SFTP and HTTP servers. `access` reads and writes them like local files."""

from contrib.storage.urls import has_wildcards, is_remote, refuse_lost_slash

__all__ = ["has_wildcards", "is_remote", "refuse_lost_slash"]
