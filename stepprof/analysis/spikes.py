"""Findings for slow steps: each cause's steps, split into its rhythms and the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stepprof.analysis import causes
from stepprof.analysis.attribution import gather_claims, make_finding, unknown_claim
from stepprof.analysis.contrast import Claim, Contrast
from stepprof.analysis.detection import Detection, Rhythm, Series, find_rhythms
from stepprof.analysis.report import Finding
from stepprof.analysis.run import Run
from stepprof.recording.model import Bools, Floats, Ints

MAJOR_SHARE = 0.25  # of a step's extra time
MIN_STALL_S = 0.02
ALSO_AT_THE_END = ("checkpoint", "evaluation", "logging")
ECHO_SHARE = 0.05  # of the stall that it follows
# What a recording may show on a busy machine without anything being wrong with the program.
VAGUE_CAUSES = ("unknown", "cpu_contention")
NOISE_S, VAGUE_NOISE_S, PERIODIC_NOISE_S = 0.05, 0.25, 0.002


def spike_findings(run: Run) -> list[Finding]:
    return _findings(run, run.series, run.detection, causes.OF_HOST_TIME)


def device_spike_findings(run: Run, series: Series, detection: Detection) -> list[Finding]:
    """Steps in which the device worked longer, whether or not the host noticed."""
    rows = detection.slow
    contrast = Contrast(run, rows, series.duration_s[rows] - detection.baseline_s[rows])
    worked = contrast.extra("device_sure_s") >= 0.5 * contrast.excess
    return _findings(run, series, detection, causes.OF_DEVICE_TIME, rows[worked])


def _findings(
    run: Run,
    series: Series,
    detection: Detection,
    candidates: Sequence[causes.Cause],
    rows: Ints | None = None,
) -> list[Finding]:
    rows = detection.slow if rows is None else rows
    contrast = Contrast(run, rows, series.duration_s[rows] - detection.baseline_s[rows])
    claims = gather_claims(contrast, candidates) if len(rows) else []
    baseline = detection.baseline_s[rows]
    members = [_is_major(claim.seconds, contrast.excess, baseline) for claim in claims]
    unexplained = ~np.any(members, axis=0) if members else np.ones(len(rows), bool)
    _adopt_unsampled(contrast, detection, claims, members, unexplained)
    claims.append(unknown_claim(contrast, contrast.excess))
    findings: list[Finding] = []
    on_a_beat = np.zeros(len(run.timeline), bool)
    for claim, member in zip(claims, [*members, unexplained], strict=True):
        units = np.flatnonzero(member)
        on_a_beat[rows[units]] |= claim.silent
        if claim.silent or not len(units):
            continue
        if claim.period is not None:
            rhythms = [Rhythm(rows[units], claim.period, None, faint=False, p_value=0.0)]
        elif len(units) == len(detection.slow) and sum(map(np.any, members)) <= 1:
            rhythms = [rhythm for rhythm in detection.rhythms if not rhythm.faint]
        else:
            rhythms = find_rhythms(series, rows[units], claim.seconds[units])
        if claim.cause in ALSO_AT_THE_END and rows[units[-1]] == len(series) - 1:
            rhythms = _before_the_end(series, rows[units], claim.seconds[units], rhythms)
        for rhythm in rhythms:
            on_a_beat[rhythm.rows] = True
        findings += _split_by_rhythm(contrast, claim, units, rhythms, baseline)
    for rhythm in detection.rhythms if candidates is causes.OF_HOST_TIME else ():
        if rhythm.faint or on_a_beat[rhythm.rows].mean() < 0.5:
            untold = rhythm.rows[~on_a_beat[rhythm.rows]]  # or their stalls would count twice
            findings = _add_pooled(run, replace(rhythm, rows=untold), findings)
    findings = _fold_strays(findings)
    return [each for each in findings if not (run.live and _is_echo(each, findings))]


def _before_the_end(
    series: Series, rows: Ints, seconds: Floats, rhythms: list[Rhythm]
) -> list[Rhythm]:
    """A final save is due whatever the beat, and must not turn it into a fraction of itself."""
    before = find_rhythms(series, rows[:-1], seconds[:-1])
    shortest = min((rhythm.period for rhythm in rhythms), default=0)
    return before if before and min(each.period for each in before) > 1.2 * shortest else rhythms


def _is_major(seconds: Floats, excess: Floats, baseline: Floats) -> Bools:
    # The second clause keeps a stall that shares its step with a much longer one.
    return (seconds > MAJOR_SHARE * excess) | (seconds > np.maximum(2 * baseline, MIN_STALL_S))


def _adopt_unsampled(
    contrast: Contrast, detection: Detection, claims: list[Claim], members: list[Bools], free: Bools
) -> None:
    """The sampler misses some short stalls. One on the beat has the cause of the others."""
    for rhythm in detection.rhythms:
        beats = np.isin(contrast.rows, rhythm.rows)
        counts = [int((member & beats).sum()) for member in members]
        if not counts or max(counts) < max(2, 0.7 * (beats & ~free).sum(), 0.1 * beats.sum()):
            continue
        claim, member = claims[int(np.argmax(counts))], members[int(np.argmax(counts))]
        ratio = contrast.excess / np.median(contrast.excess[member & beats])
        adopted = beats & free & (ratio > 1 / 3) & (ratio < 3)
        for column in (claim.lost, claim.waited, claim.seconds):
            if column is not None:
                column[adopted] = np.minimum(
                    np.median(column[member & beats]), contrast.excess[adopted]
                )
        member |= adopted
        free &= ~adopted


def _split_by_rhythm(
    contrast: Contrast, claim: Claim, units: Ints, rhythms: list[Rhythm], baseline: Floats
) -> Iterator[Finding]:
    run, rows = contrast.run, contrast.rows
    on_beat = [units[np.isin(rows[units], rhythm.rows)] for rhythm in rhythms]
    sharers = np.bincount(np.concatenate([units[:0], *on_beat]), minlength=len(rows))
    for rhythm, beats in zip(rhythms, on_beat, strict=True):
        if len(beats) and _rhythm_matters(run, claim, claim.seconds[beats]):
            weights = run.weights[rows[beats]] / sharers[beats]
            yield _with_period(make_finding(contrast, claim, beats, "periodic", weights), rhythm)
    strays = units[sharers[units] == 0]
    if run.live:
        strays = _clear_of_noise(claim, strays, baseline, run.total_s)
    if len(strays) and _strays_matter(run, claim.seconds[strays] * run.weights[rows[strays]]):
        yield make_finding(contrast, claim, strays, "sporadic", run.weights[rows[strays]])


def _clear_of_noise(claim: Claim, strays: Ints, baseline: Floats, total_s: float) -> Ints:
    seconds = claim.seconds[strays]
    vague = claim.cause in VAGUE_CAUSES
    if seconds.sum() > max(
        (0.3 if vague else 0.1) * total_s, 4 * VAGUE_NOISE_S if vague else 4 * NOISE_S
    ):
        return strays
    floor = np.maximum(
        VAGUE_NOISE_S if vague else NOISE_S, baseline[strays] * (2 if vague else 0.5)
    )
    return strays[seconds > floor]


def _rhythm_matters(run: Run, claim: Claim, seconds: Floats) -> bool:
    if not run.live or seconds.mean() > NOISE_S:
        return True
    share = 0.1 if claim.cause == "cpu_contention" else 0.005  # other jobs have rhythms too
    return bool(seconds.mean() > PERIODIC_NOISE_S and seconds.sum() > share * run.total_s)


def _strays_matter(run: Run, seconds: Floats) -> bool:
    if run.live:
        return bool(seconds.sum() > max(0.01 * run.total_s, 2 * NOISE_S) or seconds.max() > 1)
    typical = float(np.median(run.detection.baseline_s))
    return bool(seconds.sum() > 0.005 * run.total_s or seconds.max() > 2 * typical)


def _add_pooled(run: Run, rhythm: Rhythm, findings: list[Finding]) -> list[Finding]:
    """A rhythm whose single steps hold too little evidence may show its cause in their sum."""
    beats = rhythm.rows[(run.normal if rhythm.faint else run.settled)[rhythm.rows]]
    others = np.setdiff1d(np.flatnonzero(run.normal), rhythm.rows)
    if not len(beats) or not len(others):
        return findings
    contrast = Contrast.of_means(run, beats, others)
    claims = gather_claims(contrast, causes.OF_HOST_TIME)
    claim = max(claims, key=lambda each: float(each.seconds[0]), default=None)
    if claim is None or claim.seconds[0] < contrast.excess[0] / 2:
        claim = unknown_claim(contrast, contrast.excess)
    steps = set(run.timeline.numbers[beats].tolist())
    strays = [each for each in findings if each.pattern == "sporadic"]
    inside = [each for each in strays if len(steps & set(each.steps)) > 0.7 * len(each.steps)]
    named = sum(len(each.steps) for each in inside if each.cause not in VAGUE_CAUSES)
    if claim.cause == "unknown" and named > len(steps) / 2:
        return findings
    if not _rhythm_matters(run, claim, np.repeat(claim.seconds, len(beats))):
        return findings
    finding = make_finding(contrast, claim, np.array([0]), "periodic", run.weights[beats].sum())
    finding.evidence += " It is too faint to see in any one step." * rhythm.faint
    return [*(each for each in findings if each not in inside), _with_period(finding, rhythm)]


def _fold_strays(findings: list[Finding]) -> list[Finding]:
    """What now and then happens on a periodic stall's own line, on its beat, is part of it."""
    kept = [each for each in findings if each.pattern == "periodic"]
    for stray in (each for each in findings if each.pattern != "periodic"):
        for host in kept:
            same_line = stray.site is not None and stray.site == host.site
            if same_line and _is_on_beat(stray.steps, host):
                host.steps = sorted({*host.steps, *stray.steps})
                host.lost_s = (host.lost_s or 0) + (stray.lost_s or 0)
                break
        else:
            kept.append(stray)
    return kept


def _is_echo(finding: Finding, findings: list[Finding]) -> bool:
    """A long stall leaves cold caches, which slow ordinary lines in its step and the next."""
    lost = finding.lost_s or 0
    if finding.cause not in ("user_code", *VAGUE_CAUSES) or lost > NOISE_S * len(finding.steps):
        return False
    stalls = [s for each in findings if (each.lost_s or 0) * ECHO_SHARE > lost for s in each.steps]
    return bool(np.isin(finding.steps, [*stalls, *(step + 1 for step in stalls)]).mean() > 0.7)


def _is_on_beat(steps: list[int], finding: Finding) -> bool:
    if finding.period is None:
        return False
    beats = np.array(finding.steps)[:, None] + round(finding.period) * np.array([-1, 0, 1])
    return bool(np.isin(steps, beats).all())


def _with_period(finding: Finding, rhythm: Rhythm) -> Finding:
    finding.period, finding.period_s = float(rhythm.period), rhythm.period_s
    return finding
