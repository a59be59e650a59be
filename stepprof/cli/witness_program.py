"""The program that a `Witness` runs, in a bare interpreter with every signal blocked.

Its standard output is a socket. Each byte read there names a signal, and the byte written back
says whether that signal was pending.
"""

import os
import select
import signal

SOCKET = 1
STALE_AFTER_S = 0.5
KEEP_ALL = 0  # In place of a signal: the launcher is about to stop, and will ask much later.


def take(number: int) -> bool:
    is_pending = number in signal.sigpending()
    if is_pending:
        signal.sigwait([number])
    return is_pending


def serve() -> None:
    unclaimed: set[int] = set()
    patience: float | None = STALE_AFTER_S
    while True:
        if select.select([SOCKET], [], [], patience)[0]:
            question = os.read(SOCKET, 1)
            if not question:
                return
            number = question[0]
            os.write(SOCKET, bytes([take(number)]))
            unclaimed.discard(number)
            patience = None if number == KEEP_ALL else STALE_AFTER_S
            continue
        # The launcher never got these. Kept, each would cancel a later signal of its kind.
        for number in unclaimed:
            while take(number):
                pass
        unclaimed = set(signal.sigpending())


if __name__ == "__main__":
    serve()
