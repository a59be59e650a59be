"""A scenario's report, from its recording or from a new run.

Either is the JSON report, with the program's output as `stdout`, the report's first screen as
`screen`, and the full report as `text`.
"""

from stepprof import analyze
from stepprof.render.terminal import to_text
from tests.replay import store
from tests.replay.launching import launch
from tests.replay.scenarios import SCENARIOS


def replay(name, folder):
    reason = store.why_stale(name)
    assert reason is None, f"{name} is stale, since {reason}. Run `make recordings ONLY=stale`."
    report = analyze(store.unpack(name, folder))
    texts = {"text": to_text(report, full=True), "screen": to_text(report)}
    return {**report.to_dict(), "stdout": store.facts_of(name)["stdout"], **texts}


def run_live(name, python, folder):
    result = launch(SCENARIOS[name], [python], folder)
    report = analyze(folder / "runs")
    texts = {"text": to_text(report, full=True), "screen": result.stderr}
    return {**report.to_dict(), "stdout": result.stdout, **texts}
