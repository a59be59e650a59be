"""Which findings went, came or stayed."""

from collections.abc import Callable
from typing import NamedTuple

from stepprof.analysis.comparison.breakdown import line_key
from stepprof.analysis.comparison.cost import stop_was_slow
from stepprof.analysis.comparison.result import FindingChange, Pair
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.report import Report


class _Sighting(NamedTuple):
    finding: Finding
    lost_s: float


def match_findings(
    before: list[Report], after: list[Report], per_step: bool
) -> list[FindingChange]:
    """With repeats, a finding counts on a side where at least half of the runs have it."""
    if len({bool(report.steps.count) for report in before + after}) > 1:
        return []  # a source without steps cannot show that a finding has gone
    groups: list[dict[int, _Sighting]] = []  # one finding, by the runs that have it
    for run, report in enumerate(before + after):
        spans = report.timeline.spans
        steps = max(report.steps.count if spans is None else int(spans.sum()), 1) if per_step else 1
        left = [
            _Sighting(each, (each.lost_s or 0.0) / steps)
            for each in report.findings
            if each.pattern != "warmup" and not _is_profilers_stop(each, report)
        ]
        for alike in (_same_line_and_pattern, _same_line, _may_have_moved):
            left = [each for each in left if not _join(groups, run, each, alike)]
        groups += [{run: each} for each in left]

    sides = range(len(before)), range(len(before), len(before) + len(after))
    changes = []
    for group in groups:
        seen = [[group[run] for run in side if run in group] for side in sides]
        old, new = (
            some[0].finding if 2 * len(some) >= len(side) else None
            for some, side in zip(seen, sides, strict=True)
        )
        lost = (sum(each.lost_s for each in seen[at]) / len(sides[at]) for at in (0, 1))
        if finding := new or old:
            status = "kept" if old and new else "gone" if old else "new"
            changes.append(FindingChange(status, finding, Pair(*lost)))
    return sorted(changes, key=lambda change: -max(change.lost_s))


def _is_profilers_stop(finding: Finding, report: Report) -> bool:
    return stop_was_slow(report.timeline) and finding.steps == report.timeline.numbers[-1:].tolist()


def _join(
    groups: list[dict[int, _Sighting]],
    run: int,
    sighting: _Sighting,
    alike: Callable[[Finding, Finding], bool],
) -> bool:
    for group in groups:
        first = next(iter(group.values())).finding
        finding = sighting.finding
        if run not in group and first.cause == finding.cause and alike(first, finding):
            group[run] = sighting
            return True
    return False


def _same_line(one: Finding, other: Finding) -> bool:
    """Whether both name the same line, or name none and have the same sort of pattern."""
    if one.site is None and other.site is None:
        return one.cause != "unknown" or one.pattern == other.pattern
    return line_key(one.site) == line_key(other.site)


def _same_line_and_pattern(one: Finding, other: Finding) -> bool:
    return _same_line(one, other) and (one.pattern, one.period) == (other.pattern, other.period)


def _may_have_moved(one: Finding, other: Finding) -> bool:
    """Its line was edited, or only one of the sources has lines."""
    if one.pattern != other.pattern:
        return False
    if one.site is None or other.site is None:
        return True
    alike_periods = abs((one.period or 0) - (other.period or 0)) <= 0.05 * (one.period or 0)
    return one.site.function == other.site.function and alike_periods
