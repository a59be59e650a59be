"""`device_slow`: the device worked longer on the same input."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.units import duration
from stepprof.recording.model import Ints

# NVML's reasons that mean that the device was held back, by bit.
THROTTLE_REASONS = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "the power supply",
}
SLOWER_CLOCK = 0.95


def claim(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    seconds = contrast.take(contrast.left)

    def explain(units: Ints) -> Explanation:
        work = contrast.against(run.counter("device_s"), units, duration)
        evidence = f"The device worked for {work}"
        evidence += " on an input of the usual size." if run.counter("input_size").any() else "."
        fix = (
            "look for extra kernels in these steps (trace one with --trace-steps), and for other "
            "jobs on the device (nvidia-smi)."
        )
        clock = run.counter("device_clock_mhz")
        now, usual = contrast.value(clock)[units].mean(), contrast.usual(clock)[units].mean()
        if now < SLOWER_CLOCK * usual:
            bits = np.bitwise_or.reduce(
                run.counter("device_throttle")[contrast.rows_of(units)].astype(int)
            )
            reasons = sorted({reason for bit, reason in THROTTLE_REASONS.items() if bits & bit})
            evidence += f" Its clock fell from {usual:.0f} to {now:.0f} MHz"
            evidence += f", held back by {' and '.join(reasons)}." if reasons else "."
            fix = "check the device's cooling and power limit (nvidia-smi -q -d PERFORMANCE)."
        return Explanation(evidence, fix)

    yield Claim("device_slow", seconds, explain, seconds)
