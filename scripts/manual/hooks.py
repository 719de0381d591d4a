"""Makes a site of docs/, whose pages are written to be read as plain Markdown too."""

import re
from pathlib import Path

import reference
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.pages import Page

_LINK = re.compile(r"\[(?P<text>[^\]]+)\]\((?P<path>[^)#:]+)(#[^)]*)?\)")


def on_config(config: MkDocsConfig) -> None:
    """The menu is the front page: a section for each heading, and a page for each row of its table."""
    front = Path(config.docs_dir, "index.md").read_text()
    config.nav = [{"Home": "index.md"}]
    for section in front.split("\n## ")[1:]:
        title, *lines = section.splitlines()
        links = [_LINK.search(line) for line in lines if line.startswith("| [")]
        config.nav.append({title: [{link["text"]: link["path"]} for link in links]})


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, **_: object) -> str:
    markdown = re.sub(r"<!-- from the code: (\w+) -->", lambda found: getattr(reference, found[1])(), markdown)
    # In a table GitHub needs `\|` for a bar, also in code. MkDocs would show that backslash.
    markdown = re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), markdown)
    return _LINK.sub(lambda link: _inside_the_site(link, page, config), markdown)


def _inside_the_site(link: re.Match[str], page: Page, config: MkDocsConfig) -> str:
    """A link to a file of the source tree becomes plain text, because the site does not hold that file."""
    target = (Path(page.file.abs_src_path).parent / link["path"]).resolve()
    if target.is_relative_to(Path(config.docs_dir).resolve()):
        return link[0]
    if not target.exists():
        raise PluginError(f"{page.file.src_uri} links to {link['path']}, which does not exist.")
    return link["text"]
