"""Runs several programs in one process, because importing OneFlow takes seconds.

Each argument is `FOLDER PROGRAM ARGS...`. The program's output goes to FOLDER.txt, and it is
recorded into FOLDER unless that starts with `plain`.
"""

import contextlib
import gc
import runpy
import sys
from pathlib import Path

import stepprof
from stepprof.capture.oneflow.libraries import preload

preload()
for folder, *command in [argument.split() for argument in sys.argv[1:]]:
    sys.argv = command
    recording = contextlib.nullcontext() if folder.startswith("plain") else None
    with (
        open(f"{folder}.txt", "w") as output,
        contextlib.redirect_stdout(output),
        recording or stepprof.profile(folder, quiet=True),
    ):
        runpy.run_path(str(Path(__file__).with_name(command[0])), run_name="__main__")
    gc.collect()
