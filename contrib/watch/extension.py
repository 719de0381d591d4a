"""How this package joins a run. Every run imports this module, so it imports little."""

from contrib.engine.extensions import Extension

extension = Extension()
