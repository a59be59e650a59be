"""Real logs, against figures that were counted independently."""

import json

import numpy as np
import pytest

from stepprof.importers import import_path


def test_each_log_gives_the_counted_facts(recordings):
    manifest = json.loads((recordings / "MANIFEST.json").read_text())
    logs = [entry for entry in manifest if entry["kind"].startswith("log:")]
    assert logs
    for entry in logs:
        facts = entry["facts"]
        (steps,) = import_path(str(recordings / entry["file"])).timelines
        median = np.median(steps.duration_s)
        slow = steps.numbers[steps.duration_s > 1.5 * median].tolist()
        found = {
            "records": len(steps),
            "first_step": steps.numbers[0],
            "last_step": steps.numbers[-1],
            "step_goes_back_or_repeats": (np.diff(steps.numbers) <= 0).sum(),
            "median_ms": median * 1000,
            "max_ms": steps.duration_s.max() * 1000,
            "n_slow": len(slow),
        }
        assert found == pytest.approx({key: facts[key] for key in found}, abs=1e-3), entry["file"]
        assert slow == facts.get("slow_steps", slow), entry["file"]
