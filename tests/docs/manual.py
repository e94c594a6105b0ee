"""Reads the manual: its fenced blocks, the shell commands in them, its links and its anchors."""

import itertools
import re
import shlex
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[2]
PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *(```+|~~~+) *(.*)\n((?s:.*?))^ *\1 *$", re.M)
QUOTATION_MARK = re.compile(r"<!-- from (\S+) -->\n\Z")
SOURCE_PATH = r"(?:cuda|docs|include|src|tests|tools)/[\w./-]*\w"


class Excerpt(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    quoted_file: str | None = None

    @property
    def place(self):
        return f"{self.page.relative_to(SOURCE)}:{self.line}"


def blocks(*languages):
    """Those in the given languages, or else all."""
    for page in PAGES:
        text = page.read_text()
        for found in FENCE.finditer(text):
            if found[2] in languages or not languages:
                line = text.count("\n", 0, found.start(3)) + 1
                mark = QUOTATION_MARK.search(text, 0, found.start())
                yield Excerpt(page, line, found[2], found[3], mark and mark[1])


def command_lines():
    """The lines of shell blocks, without comments, and joined where they run on."""
    for block in blocks("sh"):
        for found in re.finditer(r"""(?:\\\n|'[^']*'|"[^"]*"|[^\n#])+|#.*""", block.text):
            text = found[0].replace("\\\n", " ").strip()
            if text and not text.startswith("#"):
                line = block.line + block.text.count("\n", 0, found.start())
                yield block._replace(line=line, text=text)


def commands_in(line):
    """The words of each command that the line chains or pipes."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;")
    lexer.whitespace_split = True
    groups = itertools.groupby(lexer, lambda word: word in ("&&", "||", "|", ";", "&"))
    return [list(words) for is_operator, words in groups if not is_operator]


def prose(page):
    return FENCE.sub("", page.read_text())


def inline_code(page):
    return re.findall(r"`([^`]+)`", prose(page))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
