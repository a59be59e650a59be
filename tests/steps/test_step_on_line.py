"""`--step-on FILE:LINE` makes a step of each turn of the loop at that line."""

import json

from tests import support


def test_a_run_counts_such_steps_towards_its_limit(tmp_path):
    line = support.line_of("advised_host.py", "rounds")
    options = ["-o", tmp_path, "-q", "--steps", "4", "--step-on", f"advised_host.py:{line}"]
    support.stepprof("run", *options, support.PROGRAMS / "advised_host.py", "rollout", cwd=tmp_path)
    steps = json.loads(support.stepprof("report", tmp_path, "--json").stdout)["steps"]
    assert steps["count"] == 4
    assert steps["median_s"] > 8 * 0.01
