"""The project's Markdown pages: their code blocks, links and headings. CONTRIBUTING.md explains the markers."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "protocols/*.md", "benchmarks/*.md")
    for path in ROOT.glob(pattern)
)
RUNNABLE = ("sh", "console", "python", "pycon")
MARKER = re.compile(r"<!--\s*(sh|python|needs|not run):\s*(\S.*?)\s*-->", re.DOTALL)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    code: str
    needs: tuple = ()
    excuse: str = ""

    @property
    def runs(self):
        return self.language in RUNNABLE and not self.excuse


def tokens(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse((ROOT / page).read_text())


def spans(page, *kinds):
    return [span for token in tokens(page) for span in token.children or () if span.type in kinds]


def blocks(page):
    """Fenced, indented and hidden blocks, in order. What one needs, all that follow it need too."""
    needs, excuse = (), ""
    for token in tokens(page):
        if token.type == "html_block":
            for kind, text in MARKER.findall(token.content):
                if kind == "needs":
                    needs += tuple(text.split())
                elif kind == "not run":
                    excuse = text
                else:
                    yield Block(token.map[0] + 1, kind, text + "\n", needs)
        elif token.type in ("fence", "code_block"):
            yield Block(token.map[0] + 1, token.info.strip(), token.content, needs, excuse)
            excuse = ""


def transcript(code):
    """Yields each command of a `console` block, a pattern for its output, and its exit status."""
    for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
        command, output, status = re.fullmatch(r"(.*?(?<!\\))\n(.*?)(?:\[exit (\d+)\]\n)?", step, re.DOTALL).groups("0")
        yield command, ".*".join(map(re.escape, output.strip().split("..."))), int(status)


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    parsed = tokens(page)
    titles = [parsed[index + 1] for index, token in enumerate(parsed) if token.type == "heading_open"]
    texts = ["".join(span.content for span in title.children) for title in titles]
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
