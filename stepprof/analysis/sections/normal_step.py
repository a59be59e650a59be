"""Where a normal step goes: its lines, its modules, and the lines of the loader's workers."""

from collections.abc import Iterator
from functools import partial

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.line_tables import line_table, worker_table
from stepprof.analysis.sections.module_table import costliest_modules_table, module_tree_table
from stepprof.analysis.sections.section import Room, Section, Size
from stepprof.analysis.sections.table import Side, Table, side_of_bound
from stepprof.analysis.units import duration, number

NOTABLE_WAIT_SHARE = 0.1
NOTABLE_MODULE_SHARE = 0.05


def normal_step_section(figures: Figures) -> Section:
    notes = []
    if (rate := figures.normal_step.samples_per_s) is not None:
        where = " on each rank" if figures.timeline.world_size > 1 else ""
        notes.append(f"Throughput: {number(rate)} samples a second{where}, in normal steps.")
    return Section("normal_step", figures.normal_step, partial(_tables, figures), notes=notes)


def communication_section(figures: Figures) -> Section:
    """The JSON has its figure under `normal_step`, but the sentence follows the device's."""
    if not (seconds := figures.normal_step.communication_s):
        return Section(None)
    return Section(None, notes=[f"Communication: {duration(seconds)} a step that no work hides."])


def _tables(figures: Figures, room: Room) -> Iterator[Table]:
    step, count = figures.normal_step, room.top or room.choose(screen=6, document=18, page=15)
    trainer_lines = figures.run.trainer_lines if figures.run else []
    if lines := line_table(step, trainer_lines, count, with_small_rows=room.top is not None):
        yield lines
    if room.size is Size.PAGE:
        yield module_tree_table(step.modules)
    elif room.size is Size.DOCUMENT:
        yield costliest_modules_table(step.modules, count, side=None)
    elif _do_modules_matter(figures, side := side_of_bound(figures.step_bound_by)):
        yield costliest_modules_table(step.modules, count, side)
    if room.top or room.size is Size.PAGE:
        yield worker_table(step.worker_lines, count)
    elif _waits_for_data(figures):
        yield worker_table(step.worker_lines, max(count // 2, 2))


def _do_modules_matter(figures: Figures, side: Side) -> bool:
    """A model with no modules inside it would only repeat the rows of the passes."""
    step = figures.normal_step
    modules = step.modules if len(step.modules) > 1 else []
    times = (each.device_s if side is Side.DEVICE else each.host_s for each in modules)
    return max(times, default=0) > NOTABLE_MODULE_SHARE * (step.seconds or 0)


def _waits_for_data(figures: Figures) -> bool:
    return (figures.phases.get("data") or 0) > NOTABLE_WAIT_SHARE * (figures.steps.total_s or 0)
