"""What the finder asks of a rule for where steps start."""

from stepprof.steps.calls import UPDATE, Call, Place
from stepprof.steps.starts import Starts


class Rule:
    """This one starts no step. It serves where marks do that."""

    description = ""  # It follows "Steps: " in a report.
    learns = False  # The program trains, so a pass that is no part of that is evaluation.
    complete = False  # The running step counts if the run ends now.
    anchor: Place | None = None  # A line before this one belongs to the next turn of the loop.

    def __init__(self, starts: Starts, description: str = "") -> None:
        self.starts = starts
        self.description = description or self.description

    def hear(self, call: Call, time: float) -> bool:
        """True if it has started a step at `time`."""
        self.learns |= call.kind == UPDATE
        return False
