"""What greenpipe adds to Luigi. Importing it makes `luigi`, `luigi.run` and `luigi.build` use greenpipe's worker."""

import os
import sys
from typing import TYPE_CHECKING

# Luigi is two thirds of the start-up. `greenpipe data` seldom needs it, and `greenpipe snakemake` first starts itself
# anew. Each imports `contrib.public` when it comes to need it.
if TYPE_CHECKING or [*map(os.path.basename, sys.argv[:2])] not in (["greenpipe", "data"], ["greenpipe", "snakemake"]):
    from contrib.public import *  # noqa: F403
    from contrib.public import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        return getattr(sys.modules.get("contrib.public"), name)
