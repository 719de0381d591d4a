"""The account under which this process runs."""

import getpass
import os


def user_name() -> str:
    """Return the user's name. In a container a user may have none, and is then known by a number."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
