"""What the report was made from."""

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Section


def source_section(figures: Figures) -> Section:
    recording, timeline = figures.recording, figures.timeline
    source = {
        "path": recording.source or None,
        "kind": recording.kind,
        "framework": timeline.framework,
        "device": timeline.device,
        "ranks": recording.ranks,
    }
    return Section("source", source)
