"""`unused_gradients`: backward works out gradients of parameters that no optimizer holds."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.changes.change import for_cause
from stepprof.analysis.figures.modules import normal_modules
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.causes.model_work import may_hold_waste
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.units import duration
from stepprof.features.work.call_lines import call_of_module
from stepprof.features.work.module_work import ModelWork, ModuleWork, full_name
from stepprof.features.work.step_work import CountedOp, work_of
from stepprof.recording.model import PHASES

NAME = "unused_gradients"


def _claim(unclaimed: UnclaimedTime) -> None:
    diff = unclaimed.diff
    run, work = diff.run, work_of(diff.run)
    if not any(op.needless for op in work.ops):
        return
    rows = normal_modules(run, diff.ledger, run.normal_s)
    # Where the host is the bound, the device's clock cannot time modules, and the host's counts.
    model = ModelWork(rows, work.ops, run.on_device)
    is_on_device = run.on_device and not any(op.needless for op in model.loose_ops)
    model = model if is_on_device else ModelWork(rows, work.ops, on_device=False)
    costs = dict(each for root in model.roots for each in _needless_seconds(root))
    if not (needless_s := sum(costs.values())):
        return
    largest = max(costs, key=costs.__getitem__)

    def explain(evidence: Evidence) -> Explanation:
        ops, inside = largest.ops, set(map(id, largest.ops))
        untrained = [op for op in work.ops if op.needless and not op.trains]
        others = "" if inside.issuperset(map(id, untrained)) else " and other modules"
        text = (
            f"No optimizer holds {work.settings['unused_parameters']:,} parameters of "
            f"{full_name(largest.row)}{others}, and their gradients take {duration(needless_s)} "
            "of each backward pass."
        )
        if _needless_share(ops) < 1:
            text += " That leaves out the gradients that must pass through to reach trained ones."
        stack = call_of_module(max(ops, key=lambda op: op.needless), full_name(largest.row))
        return Explanation(text, evidence.advise(FREEZE_UNUSED), stack, sites=())

    in_backward = np.array([PHASES[each.phase] == "backward" for each in diff.accounts], bool)
    # A device's work shows on the host only as launches, and those may have no samples in backward.
    which = diff.is_plain & (
        in_backward if unclaimed.left(diff.is_plain & in_backward).any() else 1
    )
    unclaimed.claim(
        unclaimed.up_to(np.array([needless_s]), which),
        NAME,
        explain,
        is_work=True,
        # The host may become the bound once the device has less to do.
        is_bound=is_on_device,
        device_s=needless_s if is_on_device else 0.0,
    )


def _needless_seconds(module: ModuleWork) -> Iterator[tuple[ModuleWork, float]]:
    """The largest modules that train nothing, each with the needless part of its backward time."""
    ops = module.ops
    if not any(op.needless for op in ops):
        return
    if not any(op.trains for op in ops):
        yield module, module.backward_s * _needless_share(ops)
        return
    if any(op.needless for op in module.own_ops):
        own_s = max(module.backward_s - sum(each.backward_s for each in module.parts), 0)
        yield module, own_s * _needless_share(module.own_ops)
    for part in module.parts:
        yield from _needless_seconds(part)


def _needless_share(ops: list[CountedOp]) -> float:
    return sum(op.needless for op in ops) / sum(op.backward for op in ops)


FREEZE_UNUSED = for_cause(
    "freeze_unused",
    NAME,
    "call .requires_grad_(False) on that module before the loop; .eval() does not stop gradients. "
    "If it should learn, give its parameters to the optimizer.",
)
UNUSED_GRADIENTS = Cause(
    NAME,
    "gradients that nothing uses",
    Tier.SAMPLED,
    _claim,
    when=may_hold_waste,
    after={"user_code.waste": "it takes a share of the model's work, and waste is none of that"},
    before={
        "padding": "a pass that is not needed at all has no padding to spare",
        "precision.doubles": "work that is not done at all needs no quicker format",
    },
)
