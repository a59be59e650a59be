"""Debug modes that were left on."""

from stepprof.analysis.changes.change import Change

NO_ANOMALY_MODE = Change(
    "no_anomaly_mode",
    lambda facts: bool(facts.setting("anomaly_detection")),
    lambda facts: (
        "once the NaN is found, remove detect_anomaly=True from the Trainer."
        if facts.setting("trainer_detect_anomaly")
        else "remove set_detect_anomaly(True) or detect_anomaly() once the NaN is found."
    ),
)
NO_LAUNCH_BLOCKING = Change(
    "no_launch_blocking",
    lambda facts: bool(facts.setting("launch_blocking")),
    lambda _: "unset CUDA_LAUNCH_BLOCKING.",
)
CHANGES = [NO_ANOMALY_MODE, NO_LAUNCH_BLOCKING]
