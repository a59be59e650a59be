"""A scenario's report, from its recording or from a new run.

Either is the JSON report, with the program's output as `stdout` and the printed report as `text`.
"""

from stepprof import analyze
from tests.replay import store
from tests.replay.launching import launch
from tests.replay.scenarios import SCENARIOS


def replay(name, folder):
    reason = store.why_stale(name)
    assert reason is None, f"{name} is stale, since {reason}. Run `make recordings ONLY=stale`."
    report = analyze(store.unpack(name, folder))
    return {**report.to_dict(), "stdout": store.facts_of(name)["stdout"], "text": repr(report)}


def run_live(name, python, folder):
    result = launch(SCENARIOS[name], [python], folder)
    return {**analyze(folder / "runs").to_dict(), "stdout": result.stdout, "text": result.stderr}
