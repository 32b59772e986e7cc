"""Runs the blocks of one page, in order, in the current folder.

    python run_page.py PAGE COUNT PROGRAM

COUNT is how many blocks to run, and PROGRAM was built from the output of generate_cpp.py.
"""

import socket
import subprocess
import sys
import types

import torch
from pages import ROOT, examples


class Fragments:
    """The process that runs the C++ blocks that have no `main`, and keeps their variables."""

    def __init__(self, program):
        self.program = program
        self.process = None

    def run_next(self, block):
        if self.process is None:
            self.channel, theirs = socket.socketpair()
            with theirs:
                self.process = subprocess.Popen([self.program, block.place], stdin=theirs)
        else:
            self.channel.sendall(b".")
        if not self.channel.recv(1):
            sys.exit(
                f"{block.place}: the block ended its process, with status {self.process.wait()}"
            )

    def finish(self):
        if self.process is not None:
            self.channel.close()
            if status := self.process.wait():
                sys.exit(f"The C++ blocks ran, but their process ended with status {status}")


def run(page, count, program):
    torch.manual_seed(0)
    fragments = Fragments(program)
    # A module of its own, in which pickle and TorchScript can look up the page's classes.
    module = sys.modules["page"] = types.ModuleType("page")
    module.__file__ = str(ROOT / page)
    for block in examples(page)[0][:count]:
        if block.language == "python":
            # The blank lines give a traceback the page's own line numbers.
            code = "\n" * (block.line - 1) + block.code
            exec(compile(code, module.__file__, "exec"), vars(module))
        elif block.is_program:
            subprocess.run([program, block.place], stdin=subprocess.DEVNULL, check=True)
        else:
            fragments.run_next(block)
    fragments.finish()


if __name__ == "__main__":
    run(sys.argv[1], int(sys.argv[2]), sys.argv[3])
