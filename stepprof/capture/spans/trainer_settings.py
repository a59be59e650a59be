"""The settings of a trainer that advice depends on. Only flags and numbers are recorded."""

from typing import Any


def of_hugging_face(arguments: Any) -> dict[str, Any]:
    def read(name: str, owner: Any = arguments) -> Any:
        return _flag_or_number(getattr(owner, name, None))

    def in_steps(job: str) -> Any:
        """A number below 1 is a share of the run."""
        every = read(f"{job}_steps")
        is_used = getattr(arguments, f"{job}_strategy", None) == "steps"
        return every if is_used and every is not None and every >= 1 else None

    return {
        "trainer": "huggingface",
        "trainer_nan_filter": read("logging_nan_inf_filter"),
        "trainer_non_blocking": read(
            "non_blocking", getattr(arguments, "accelerator_config", None)
        ),
        "trainer_makes_adamw": getattr(arguments, "optim", None) == "adamw_torch",
        **{f"trainer_{job}_steps": in_steps(job) for job in ("logging", "eval", "save")},
    }


def of_lightning(trainer: Any) -> dict[str, Any]:
    fields = vars(trainer)
    return {
        "trainer": "lightning",
        "trainer_log_every_n_steps": _flag_or_number(fields.get("log_every_n_steps")),
        "trainer_detect_anomaly": _flag_or_number(fields.get("_detect_anomaly")),
    }


def _flag_or_number(value: Any) -> Any:
    return value if type(value) in (bool, int, float) else None
