"""The program that a `Witness` runs, in a bare interpreter with every signal blocked.

Its standard output is a socket. Each byte read there names a signal, and the byte written back
says whether that signal was pending.
"""

import os
import select
import signal

SOCKET = 1
STALE_AFTER_S = 0.5
# The launcher sends this in place of a signal before it stops, since it will ask much later.
KEEP_ALL = 0


def take_pending(number: int) -> bool:
    """Removes one pending copy of a blocked signal, and says whether there was one."""
    is_pending = number in signal.sigpending()
    if is_pending:
        signal.sigwait([number])
    return is_pending


def serve() -> None:
    unclaimed: set[int] = set()
    timeout_s: float | None = STALE_AFTER_S
    while True:
        if select.select([SOCKET], [], [], timeout_s)[0]:
            question = os.read(SOCKET, 1)
            if not question:
                return
            number = question[0]
            os.write(SOCKET, bytes([take_pending(number)]))
            unclaimed.discard(number)
            timeout_s = None if number == KEEP_ALL else STALE_AFTER_S
            continue
        # The launcher never got these signals. If kept, each would hide a later one of its kind.
        for number in unclaimed:
            while take_pending(number):
                pass
        unclaimed = set(signal.sigpending())


if __name__ == "__main__":
    serve()
