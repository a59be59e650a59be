"""Real logs, against figures that were counted independently."""

import json

import numpy as np
import pytest

from stepprof.cli import main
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


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("modded_shards_189_190.log", {189: "unknown", 190: "unknown"}),
        ("detectron2_eval1000.log", {1000: "evaluation"}),
        ("nanogpt_shakespeare_eval250.log", {250: "evaluation"}),
        ("megatron_deepspeed_qwen7b.log", {100: "evaluation"}),
        ("llmc_nan_cut_off.log", {}),
        ("oneflow_libai.tfevents", {}),
    ],
)
def test_the_report_finds_the_known_periods(recordings, capsys, name, expected):
    assert main(["report", str(recordings / "logs" / name), "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    periodic = [each for each in findings if each["pattern"] == "periodic"]
    assert {each["period"]: each["cause"] for each in periodic} == expected
