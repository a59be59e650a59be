"""The report's `work`."""

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Section
from stepprof.features.work.kernels.section import kernels_json, kernels_section


def work_section(figures: Figures) -> Section:
    work: dict[str, object] = {
        **dict.fromkeys(("flops", "flops_per_s", "peak_flops_per_s", "mfu", "tokens_per_s")),
        "modules": [],
        "graph_breaks": [],
        **kernels_json(figures),
    }
    return Section("work", work)


SECTIONS = [work_section, kernels_section]
