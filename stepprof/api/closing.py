"""The report that ends a run."""

import io
import sys

from stepprof.capture.launch import wait_for_ranks
from stepprof.capture.patching.standard_imports import StandardImports
from stepprof.errors import StepprofError
from stepprof.stderr import say


class _Draft(io.StringIO):
    """Collects text in the colours and the characters that standard error can show."""

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(sys.stderr, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


def print_closing_report(folder: str, full: bool = False) -> None:
    """The program's own result stands, whatever happens here."""
    draft = _Draft()
    try:
        with StandardImports():
            from stepprof.api.sources import analyze

            wait_for_ranks(folder)
            say("")
            analyze(folder).print(draft, full=full)
    except StepprofError as error:
        say(f"stepprof: {error}")
    except Exception as error:
        say(f"stepprof: the report failed ({error!r}); see {folder}")
    else:
        say(draft.getvalue().removesuffix("\n"))
