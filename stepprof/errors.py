"""The errors that a user is meant to read."""


class StepprofError(Exception):
    """Bad input. The message is one line that names the cause and what to do."""


class NoStepsError(StepprofError):
    """The source is readable but holds no steps."""
