"""The project's Markdown, read as GitHub reads it."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    file: str | None  # from title="..."
    text: str
    line: int  # of its first line of text


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    for token in _tokens(page):
        if token.type == "fence":
            title = re.search(r'title="([^"]+)"', token.info)
            yield Block(token.info.partition(" ")[0], title and title[1], token.content, token.map[0] + 2)


def links(page):
    """Of pictures too, and whether written in Markdown or in HTML."""
    for token in (each for outer in _tokens(page) for each in (outer, *(outer.children or ()))):
        if token.type in ("link_open", "image"):
            yield token.attrGet("href") or token.attrGet("src") or ""
        elif token.type in ("html_block", "html_inline"):
            yield from re.findall(r'(?:href|src)="([^"]+)"', token.content)


def anchors(page):
    tokens, seen = _tokens(page), Counter()
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(each.content for each in inline.children if each.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1
