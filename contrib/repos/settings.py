"""Where the store is, and whether jobs wait. Luigi is loaded only if its configuration has something to say."""

import os
import sys
from typing import NamedTuple

from contrib.errors import UserError
from contrib.storage import refuse_lost_slash

DATABASE = "store.sqlite"
DEFAULT_STORE = "repo-store"
PIN = "GREENPIPE_REPOS_PIN_1"
"""The variable that tells a run's tasks, on any node, which store they read and as of when."""
LUIGI_FILES = ("/etc/luigi/client.cfg", "/etc/luigi/luigi.cfg", "client.cfg", "luigi.cfg")


class Settings(NamedTuple):
    store: str = DEFAULT_STORE
    defer: bool = False


def _may_be_configured() -> bool:
    if "luigi" in sys.modules or not {"LUIGI_CONFIG_PATH", "LUIGI_CONFIG_PARSER"}.isdisjoint(os.environ):
        return True
    for path in LUIGI_FILES:
        if os.access(path, os.R_OK):
            with open(path, "rb") as file:
                if b"repos" in file.read().lower():
                    return True
    return False


def configured() -> Settings:
    if not _may_be_configured():
        return Settings()
    import contrib.public  # noqa: F401  it tidies the configuration
    from contrib.engine.base import luigi_cfg
    from contrib.engine.base.settings import expanded
    from contrib.sections import repos

    luigi_cfg.check([repos])
    return Settings(expanded(str(repos().store) or DEFAULT_STORE, "[repos] store"), bool(repos().defer))


def store_folder(given: str | os.PathLike[str] | None = None) -> str:
    folder = os.path.expanduser(given) if given else configured().store
    refuse_lost_slash(folder)
    if "://" in folder:
        scheme = folder.partition("://")[0]
        raise UserError(
            f"A store must be a folder, and {scheme}://... is a URL. "
            "To keep a copy of the store on a server, use `greenpipe data backup`."
        )
    return os.path.abspath(folder)


def has_store(folder: str) -> bool:
    """Raise PermissionError for a store that we may not enter, since it must not pass for an absent one."""
    try:
        os.stat(os.path.join(folder, DATABASE))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
