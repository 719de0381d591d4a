"""The page, put together as one file. The scheduler serves it empty. The report is the same, with data inside."""

import base64
import hashlib
import string
from pathlib import Path

from contrib.engine.state.run_history import encode

MARK = b'<meta name="generator" content="greenpipe report'
_HERE = Path(__file__).parent
_SCRIPTS = ("dom", "format", "parts", "stages", "runs", "results", "provenance", "tasks", "resources", "sources", "app")


def script_hash(script: str) -> str:
    """Name a script in a content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def html(frozen: dict[str, object] | None = None) -> bytes:
    script = "\n".join(['"use strict";', *(_text(f"{name}.js") for name in _SCRIPTS)])
    connections = "'none'" if frozen else "'self'"
    text = string.Template(_text("page.html")).substitute(
        policy=f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {script_hash(script)}; "
        f"connect-src {connections}; base-uri 'none'; form-action 'none'",
        style=_text("page.css"),
        data=encode(frozen).decode().replace("<", r"\u003c"),
        script=script,
    )
    return text.encode()


def _text(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
