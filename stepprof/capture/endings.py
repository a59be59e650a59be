"""Finds out how a process is ending, with no hook: Python still knows at exit."""

import signal
import sys

from stepprof.recording.failures import write_failure


def uncaught_error() -> BaseException | None:
    """The exception that is ending the interpreter. Call it from an exit handler."""
    error: BaseException | None = getattr(sys, "last_value", None)
    trace = getattr(sys, "last_traceback", None)
    # A prompt and a test runner keep errors there too, which the program has outlived.
    if trace is None or trace.tb_frame.f_back is not None or hasattr(sys, "ps1"):
        return None
    return error


def error_of_child() -> BaseException | None:
    """The exception that is leaving a `multiprocessing` child, as its finalizers run."""
    error = sys.exc_info()[1]
    if not is_failure(error):
        return uncaught_error()
    # PyTorch's `spawn` catches a rank's error, and exits while it handles that.
    return (error.__context__ or error) if isinstance(error, SystemExit) else error


def is_failure(error: object) -> bool:
    return error.code not in (None, 0) if isinstance(error, SystemExit) else error is not None


def note_killed_ranks(folder: str, error: BaseException) -> None:
    """Only the parent of a rank learns which signal killed it, and PyTorch's say so in an error."""
    if not type(error).__module__.startswith("torch."):
        return
    facts = vars(error)
    if type(error).__name__ == "ProcessExitedException":
        statuses = {facts["error_index"]: facts["exit_code"]}
    elif type(error).__name__ == "ChildFailedError":
        statuses = {rank: failure.exitcode for rank, failure in facts["failures"].items()}
    else:
        return
    # Once a rank has failed, torchrun itself sends SIGTERM to the others.
    own = {rank: status for rank, status in statuses.items() if status != -signal.SIGTERM}
    for rank, status in (own or statuses).items():
        if status < 0:
            write_failure(folder, status, rank=rank)
