"""The report that ends a run."""

import sys

from stepprof.capture.launch import wait_for_ranks
from stepprof.errors import StepprofError


def print_closing_report(folder: str) -> None:
    """The program's own result stands, whatever happens here."""
    try:
        from stepprof.api.sources import analyze

        wait_for_ranks(folder)
        print(file=sys.stderr)
        analyze(folder).print(sys.stderr)
    except StepprofError as error:
        print(f"stepprof: {error}", file=sys.stderr)
    except BrokenPipeError:
        pass
    except Exception as error:
        print(f"stepprof: the report failed ({error!r}); see {folder}", file=sys.stderr)
