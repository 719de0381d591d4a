"""Inputs and outputs on S3, XRootD, SFTP and HTTP servers. `access` reads and writes them like local files."""
