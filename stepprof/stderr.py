"""Writes to standard error without ever changing how the process ends."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import TextIO


def say(text: str) -> None:
    """Write `text` and a newline. If standard error is closed, full or broken, the text is lost."""
    stream = sys.stderr
    if stream is None:
        return
    with contextlib.suppress(Exception), _without_sigpipe():
        # If this fails, the buffer holds the program's own text, which is not ours to drop.
        _flush(stream)
        try:
            stream.write(text + "\n")
            _flush(stream)
        except OSError:
            # The program's own stream may be a wrapper round the original one.
            for each in (sys.__stderr__, stream):
                with contextlib.suppress(Exception):
                    _drop_unwritten(each)


def _flush(stream: TextIO) -> None:
    if hasattr(stream, "flush"):  # A program's stand-in may have `write` alone.
        stream.flush()


def _drop_unwritten(stream: TextIO | None) -> None:
    """Python flushes again at exit, and exits with status 120 if that fails.

    Only a successful write empties a buffer, so the descriptor leads nowhere for a moment.
    """
    if stream is None:
        return
    with contextlib.suppress(OSError):
        stream.flush()
        return
    descriptor = stream.fileno()
    with contextlib.ExitStack() as undo:
        try:
            inheritable, original = os.get_inheritable(descriptor), os.dup(descriptor)
        except OSError:  # The program has closed it, and it is left closed.
            undo.callback(os.close, descriptor)
        else:
            undo.callback(os.close, original)
            undo.callback(os.dup2, original, descriptor, inheritable)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        if nowhere != descriptor:
            os.dup2(nowhere, descriptor)
            os.close(nowhere)
        stream.flush()


@contextlib.contextmanager
def _without_sigpipe() -> Iterator[None]:
    """A program that has restored SIGPIPE's default would die of our write to a broken pipe."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    was_pending = signal.SIGPIPE in signal.sigpending()
    try:
        yield
    finally:
        if not was_pending and signal.SIGPIPE in signal.sigpending():
            signal.sigwait([signal.SIGPIPE])
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
