"""The reader's Python. It runs each file named on standard input, and answers with an exit status."""

import ast
import asyncio
import doctest
import os
import sys
from pathlib import Path

import numpy as np

import mpc_runtime as mpc

answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.path[0] = ""
names = {"__name__": "__main__", "mpc": mpc, "x": np.load("x.npy")}

for line in sys.stdin:
    block, failed = Path(line.rstrip("\n")), 0
    os.chdir(next(sys.stdin).rstrip("\n"))
    if block.suffix == ".pycon":
        session = doctest.DocTestParser().get_doctest(block.read_text(), names, block.name, str(block), 0)
        failed = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session, clear_globs=False).failed
        names |= session.globs
    elif waiting := eval(compile(block.read_text(), block, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        asyncio.run(waiting)
    print(failed, file=answers, flush=True)
