"""Where the process's life went, and what a long start-up did."""

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Section


def wall_section(figures: Figures) -> Section:
    return Section("wall", figures.wall)
