"""When the model's own time in a normal step may be searched for waste."""

from stepprof.analysis.findings.causes.loader import is_starved
from stepprof.analysis.findings.diff import Diff


def may_hold_waste(diff: Diff) -> bool:
    """It takes a live run's traced ops to tell waste from work, and the loader must keep up."""
    is_of_live_host = diff.run.live and not diff.ledger.is_of_device
    return diff.is_steady and is_of_live_host and not is_starved(diff.run)
