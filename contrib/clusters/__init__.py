"""Where tasks run. Each cluster is a plugin; the local one is built in."""

from contrib.clusters import settings as settings
from contrib.engine.fleet import Site
from contrib.engine.messages import Executor
from contrib.errors import UserError


def open_executor(name: str, site: Site) -> Executor:
    if name == "local" and site.settings.debug:
        from contrib.clusters.inline import Inline

        return Inline(site)
    if name == "local":
        from contrib.clusters.local import Local

        return Local(site)
    raise UserError(f"There is no cluster {name!r}.")
