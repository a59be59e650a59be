"""`device_slow`: the device worked longer on the same input."""

import numpy as np

from stepprof.analysis.findings.deltas import Evidence, Explanation
from stepprof.analysis.units import duration

# NVML's reasons that mean that the device was held back, by bit.
THROTTLE_REASONS = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "the power supply",
}
SLOWER_CLOCK = 0.95


def explain(evidence: Evidence) -> Explanation:
    run = evidence.run
    text = f"The device worked for {evidence.against('device_s', duration)}"
    text += " on an input of the usual size." if run.counter("input_size").any() else "."
    fix = (
        "look for extra kernels in these steps (trace one with --trace-steps), and for other "
        "jobs on the device (nvidia-smi)."
    )
    now, usual = evidence.now("device_clock_mhz"), evidence.usual("device_clock_mhz")
    if now < SLOWER_CLOCK * usual:
        bits = np.bitwise_or.reduce(run.counter("device_throttle")[evidence.rows].astype(int))
        reasons = sorted({reason for bit, reason in THROTTLE_REASONS.items() if bits & bit})
        text += f" Its clock fell from {usual:.0f} to {now:.0f} MHz"
        text += f", held back by {' and '.join(reasons)}." if reasons else "."
        fix = "check the device's cooling and power limit (nvidia-smi -q -d PERFORMANCE)."
    return Explanation(text, fix)
