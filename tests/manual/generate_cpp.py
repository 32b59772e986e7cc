"""Joins the C++ blocks of some pages into the source of one program, for run_page.py.

Its argument is the place of a block, such as `README.md:40`. If that block has `int main`, the
program runs it. Otherwise it runs all such other blocks of that page, each inside the scope of the
one before. After each it pauses, so that the page's Python blocks can take their turns.
"""

import argparse
import re
from pathlib import Path

from pages import ROOT, examples

INCLUDE = re.compile(r"^#include .*", flags=re.MULTILINE)
PROGRAM = """\
{includes}
#include <ATen/Context.h>
#include <unistd.h>

#include <string_view>

// Standard input is a socket to run_page.py, which closes it when no further block is to run.
[[maybe_unused]] static bool wait_for_next_turn() {{
  char byte = 0;
  return write(STDIN_FILENO, &byte, 1) == 1 && read(STDIN_FILENO, &byte, 1) == 1;
}}

{namespaces}

int main(int, char** argv) {{
  [[maybe_unused]] const std::string_view place = argv[1];
  at::manual_seed(0);
{calls}
  return 1;
}}
"""


def located(code, block, offset=0):
    """The compiler's messages then name the page and its line."""
    return f'#line {block.line + offset} "{ROOT / block.page}"\n{code}\n'


def includes(block):
    lines = enumerate(block.code.splitlines())
    return "".join(located(line, block, offset) for offset, line in lines if INCLUDE.match(line))


def body(block):
    return located(INCLUDE.sub("", block.code), block)


def as_program(block):
    """Within a namespace, `main` is an ordinary function, which has to return a value."""
    before, after = body(block).split("int main(")
    if not after.startswith(")"):
        raise SystemExit(f"{block.place}: main is run with no arguments, so it must take none")
    return before + "int main(" + after.replace("\n}", "\nreturn 0; }", 1)


def as_one_program(fragments):
    pause = "if (!wait_for_next_turn()) return 0;"
    scopes = "".join(f"{{\n{body(block)}{pause}\n" for block in fragments)
    return f"int main() {{\n{scopes}{'}' * len(fragments)}\nreturn 0;\n}}"


def source(pages, lacking):
    blocks = [b for page in pages for b in examples(page, lacking)[0] if b.language == "cpp"]
    programs = {block.place: as_program(block) for block in blocks if block.is_program}
    for page in pages:
        if fragments := [b for b in blocks if b.page == page and not b.is_program]:
            programs[fragments[0].place] = as_one_program(fragments)
    return PROGRAM.format(
        includes="".join(map(includes, blocks)),
        namespaces="\n".join(
            f"namespace program_{n} {{\n{code}\n}}" for n, code in enumerate(programs.values())
        ),
        calls="\n".join(
            f'  if (place == "{place}") return program_{n}::main();'
            for n, place in enumerate(programs)
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--pages", nargs="+", required=True)
    parser.add_argument("--lacking", nargs="*", default=[], help="texts that cannot be compiled")
    arguments = parser.parse_args()
    arguments.output.write_text(source(arguments.pages, arguments.lacking), "utf-8")
