"""The docs' examples run, and their links lead somewhere.

A page's `python` blocks run in order, as one file. A block opened with `python gpu` needs an NVIDIA GPU.
"""

import re
import runpy
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PLAIN, GPU = "python", "python gpu"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    return [token for token in tokens(page) if token.type == "fence" and token.info.startswith("py")]


def script(page, kinds):
    """The blocks of these kinds, each on the lines that it has in the page."""
    text = ""
    for block in blocks(page):
        if block.info in kinds:
            text += "\n" * (block.map[0] + 1 - text.count("\n")) + block.content
    return text


def runs():
    for page in PAGES:
        if script(page, [PLAIN]):
            yield pytest.param(page, [PLAIN], id=page.stem)
        if script(page, [GPU]):
            yield pytest.param(page, [PLAIN, GPU], id=f"{page.stem}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("page", "kinds"), list(runs()))
def test_examples_run(page, kinds, tmp_path):
    file = tmp_path / f"{page.stem}.py"
    file.write_text(script(page, kinds), "utf-8")
    runpy.run_path(str(file), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_block_is_marked_and_is_python(page):
    assert {block.info for block in blocks(page)} <= {PLAIN, GPU}
    compile(script(page, [PLAIN, GPU]), str(page), "exec")


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = [text.content for before, text in pairwise(tokens(page)) if before.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = [urlsplit(token.attrs["href"]) for token in inline if token.type == "link_open"]

    def resolves(link):
        file = page.parent / link.path if link.path else page
        return file.exists() and (not link.fragment or link.fragment in anchors(file))

    assert [link.geturl() for link in links if not link.scheme and not resolves(link)] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
