"""Luigi's own page, with three changes: it asks no outside host, leads back to ours, and offers no false command."""

import re
from pathlib import Path

import luigi

from contrib.watch.page import script_hash

INDEX = "static/visualiser/index.html"
THEME = "static/visualiser/lib/AdminLTE/css/AdminLTE.min.css"
_BANNER = (
    '<a href="../../" style="position:fixed;right:0;bottom:0;z-index:2000;padding:8px 14px;background:#14532d;'
    "color:#fff\">This page does not update, and leaves out most tasks of a large run. Go to greenpipe's page</a>"
)


def _stock(path: str) -> str:
    return (Path(luigi.__file__).parent / path).read_text(encoding="utf-8")


def index() -> str:
    advice = "The task's place on greenpipe's page has a command that reruns it."
    text = re.sub(r"Command to re-run:\s*<pre.*?</pre>", advice, _stock(INDEX), flags=re.DOTALL)
    return text.replace("</body>", f"{_BANNER}</body>")


def theme() -> str:
    return re.sub(r"@import url\(https://[^)]*\);", "", _stock(THEME))


def policy() -> str:
    """Luigi's page takes some names for HTML. With this policy, no script that they hold can run."""
    scripts = " ".join(map(script_hash, re.findall(r"<script>(.*?)</script>", _stock(INDEX), flags=re.DOTALL)))
    sources = f"default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; script-src 'self' {scripts}"
    return f"{sources}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
