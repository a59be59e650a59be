"""The model's own work: its operations, their rate, and what could make them quicker."""

FRAMEWORK = "torch"
MORE_INSTRUMENTS = {"watching.oneflow": "oneflow"}
