"""What the recorder asks of a finder."""

from stepprof.capture.sites import Site
from stepprof.capture.step_log import StepLog


class Finder:
    """This one finds nothing by itself. A call's `kind` is its phase."""

    description = ""
    training = False  # optimizer updates mark the steps, so passes without one are evaluation
    listening = False  # `opens` wants to hear of the next call
    complete = False  # the running step counts if the run ends now
    anchor: Site | None = None  # a line before this one belongs to the next turn of the loop

    def __init__(self, log: StepLog) -> None:
        self.log = log

    def opens(self, kind: int, site: Site, who: int, now: float) -> bool:
        """Whether this call, made on the object `who`, starts a step."""
        return False

    def updated(self, site: Site, optimizer: int, now: float) -> None:
        """An optimizer has finished an update."""
