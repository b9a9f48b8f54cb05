"""The manual's relative links lead somewhere, and the README lists every page."""

import functools
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
README, CONTRIBUTING, DOCS = ROOT / "README.md", ROOT / "CONTRIBUTING.md", sorted(ROOT.glob("docs/**/*.md"))


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings. A repeated heading gets a number."""
    blocks, counts = tokens(page), Counter()
    for opening, heading in zip(blocks, blocks[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children if part.type in ("text", "code_inline"))
            counts[re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")] += 1
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def relative_links(page):
    """The text, the file and the anchor of each link or image that has no web address."""
    for part in (part for block in tokens(page) for part in block.children or ()):
        link = part.attrs.get("href", part.attrs.get("src"))
        if link is not None and not (url := urlsplit(link)).scheme:
            target = page.parent / unquote(url.path) if url.path else page
            yield link, target.resolve(), unquote(url.fragment)


def broken_links(page, root):
    return [
        link
        for link, target, anchor in relative_links(page)
        if not (target.exists() and target.is_relative_to(root))
        or (anchor and target.suffix == ".md" and anchor not in anchors(target))
    ]


def test_broken_links_are_told_from_good_ones(tmp_path):
    (tmp_path / "b.md").write_text("# The `car`'s rig\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["b.md", "b.md#the-cars-rig", "b.md#twice-1", "#top", "https://example.invalid/c.md"]
    bad = ["c.md", "b.md#twice-2", "b.md#comment", "#twice", ".."]
    links = " ".join(f"[text]({link})" for link in (*good, *bad))
    (tmp_path / "a.md").write_text(f"# Top\n`[code](d.md)` {links}\n\n| a |\n|---|\n| ![text](e.png) |\n")
    assert broken_links(tmp_path / "a.md", tmp_path) == [*bad, "e.png"]


def test_every_relative_link_and_anchor_resolves():
    pages = (README, CONTRIBUTING, *DOCS)
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page, ROOT)]
    assert not broken, "\n".join(["these links are broken:", *broken])


def test_the_readme_links_every_page():
    linked = {target for _, target, _ in relative_links(README)}
    assert DOCS and [page.name for page in (CONTRIBUTING, *DOCS) if page not in linked] == []
