"""Says at the top when the machine was too busy for the report's times to be the program's."""

from stepprof.analysis.figures import Figures
from stepprof.analysis.figures.crowding import HEAVY_SHARE, contention_share
from stepprof.analysis.sections.section import Section


def contention_section(figures: Figures) -> Section:
    share = None if figures.run is None else contention_share(figures.run)
    if share is None or share < HEAVY_SHARE:
        return Section("contention", share)
    warning = f"Too few cores: waiting for one took {share:.0%} of the time, and inflates times."
    return Section("contention", share, opening=[warning])
