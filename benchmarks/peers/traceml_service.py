"""Runs TraceML on loopback alone.

`traceml run` starts torchrun, whose store listens on every interface. So this takes TraceML's
other documented route: `traceml serve`, and `traceml.init()` in the program.
"""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LOOPBACK = "127.0.0.1"
RUN_NAME = "run"


@contextlib.contextmanager
def aggregator(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that `connect` needs. The results end up in `folder / RUN_NAME`."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = str(probe.getsockname()[1])
    command = [Path(sys.executable).with_name("traceml"), "serve", "--aggregator-port", port]
    command += ["--aggregator-host", LOOPBACK, "--aggregator-bind-host", LOOPBACK]
    command += ["--logs-dir", folder, "--run-name", RUN_NAME]
    with (folder / "aggregator.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield {
            "TRACEML_AGGREGATOR_PORT": port,
            "TRACEML_LOGS_DIR": str(folder),
            "TRACEML_SESSION_ID": RUN_NAME,
        }
    finally:
        process.terminate()  # it writes its summary now
        process.wait()


def connect(interval: float | None = None) -> None:
    import traceml_ai

    socket.getfqdn = socket.gethostname  # its manifest would ask DNS for this machine's name
    traceml_ai.init(
        mode="auto",
        interval=interval,
        aggregator_host=LOOPBACK,
        aggregator_port=int(os.environ["TRACEML_AGGREGATOR_PORT"]),
        on_missing_aggregator="raise",  # by default it would measure nothing, at no cost
    )
