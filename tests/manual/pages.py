"""The manual's pages, and the code blocks in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# By their paths from the root, such as "docs/guide/images.md".
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(.*?)\n(.*?)^\1```$", flags=re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int  # of its first line of code
    language: str
    code: str

    @property
    def place(self):
        return f"{self.page}:{self.line}"

    @property
    def is_program(self):
        return self.language == "cpp" and "int main(" in self.code


def blocks(page):
    text = (ROOT / page).read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, found.start(3)) + 1, found[2], textwrap.dedent(found[3]))
        for found in FENCED.finditer(text)
    ]


def examples(page, lacking=()):
    """The page's C++ and Python blocks that can run, and the first that cannot, or else None.

    A block cannot run if it holds one of the texts in `lacking`. Nor can those after it, which may
    need its names or its files.
    """
    found = [block for block in blocks(page) if block.language in ("cpp", "python")]
    for index, block in enumerate(found):
        if any(text in block.code for text in lacking):
            return found[:index], block
    return found, None
