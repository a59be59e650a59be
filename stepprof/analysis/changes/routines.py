"""Changes to what a loop does now and then: evaluating, saving, logging and collecting data."""

import re

from stepprof.analysis.changes.change import Change, for_cause
from stepprof.analysis.changes.facts import Facts
from stepprof.analysis.run.labels import passes_through
from stepprof.recording.frames import user_frame

_TRAINERS_LOGGING = re.compile(
    r"transformers/trainer\.py:(_maybe_log_save_evaluate|log)$"
    r"|logger_connector\.py:(log_metrics|update_train_step_metrics)$"
    r"|lightning\S*/(callbacks/progress|loggers)/"
)
_OTHER_JOBS = re.compile(r"trainer\.py:(_?evaluate|_save\w*)$")


def _is_run_by(facts: Facts, *paths: str) -> bool:
    """A trainer's settings do not govern a save or a log line of the user's own."""
    line = user_frame(facts.stack)
    if line is None or line in facts.run.trainer_lines:
        return True
    # A finding's stack is cut short, and only the samples show who called its line.
    stacks = (each for each in facts.run.timeline.stacks if user_frame(each) == line)
    return any(passes_through(stack, path) for stack in stacks for path in paths)


def _raise(facts: Facts, name: str, owner: str) -> str:
    now = facts.setting(f"trainer_{name}")
    return f"raise {name} in {owner}" + (f", which is {now:g} now" if now else "")


def _word_evaluation(facts: Facts) -> str:
    plain = "evaluate less often or on fewer batches, or from checkpoints in another process."
    by_steps = facts.setting("trainer_eval_steps")
    return facts.worded(
        plain,
        f"{_raise(facts, 'eval_steps', 'TrainingArguments')}, or pass a smaller eval_dataset."
        if by_steps
        else 'pass eval_strategy="steps" and a large eval_steps, or a smaller eval_dataset.',
        "raise val_check_interval or check_val_every_n_epoch in the Trainer, or set "
        "limit_val_batches.",
    )


def _word_saving(facts: Facts) -> str:
    plain = "save less often, or copy the state and write it on another thread."
    if not _is_run_by(facts, "model_checkpoint.py"):
        return plain
    return facts.worded(
        plain,
        f"{_raise(facts, 'save_steps', 'TrainingArguments')}."
        if facts.setting("trainer_save_steps")
        else 'pass save_strategy="steps" and a large save_steps to TrainingArguments.',
        "raise every_n_train_steps or every_n_epochs in ModelCheckpoint, or pass "
        "plugins=[AsyncCheckpointIO()] to the Trainer.",
    )


def _is_logging(facts: Facts) -> bool:
    """A trainer's logging also reads values from the device."""
    if facts.call is None:
        return facts.cause == "logging"
    names = [f"{f.file}:{f.function}".replace("\\", "/") for f in facts.stack if not f.user]
    return any(map(_TRAINERS_LOGGING.search, names)) and not any(map(_OTHER_JOBS.search, names))


def _word_logging(facts: Facts) -> str:
    plain = "log less often or less data, or hand it to a background thread."
    if passes_through(facts.stack, "core/module.py"):
        return (
            "call self.log for fewer values, or only in every 50th batch. It costs the same "
            "whatever log_every_n_steps is."
        )
    if not _is_run_by(facts, "logger_connector.py"):
        return plain
    if any(passes_through(facts.stack, each) for each in ("/progress/", "/tqdm/", "/rich/")):
        return facts.worded(
            plain,
            "pass disable_tqdm=True to TrainingArguments.",
            "pass callbacks=[TQDMProgressBar(refresh_rate=50)] to the Trainer.",
        )
    return facts.worded(
        plain,
        f"{_raise(facts, 'logging_steps', 'TrainingArguments')}.",
        f"{_raise(facts, 'log_every_n_steps', 'the Trainer')}.",
    )


EVALUATE_LESS_OFTEN = Change(
    "evaluate_less_often", lambda facts: facts.cause == "evaluation", _word_evaluation
)
SAVE_LESS_OFTEN = Change("save_less_often", lambda facts: facts.cause == "checkpoint", _word_saving)
LOG_LESS_OFTEN = Change("log_less_often", _is_logging, _word_logging)
WIDER_ROLLOUT = for_cause(
    "wider_rollout",
    "user_code",
    "training needs this data, so collect it in fewer turns: step more environments at once, "
    "as one batch. Or make the largest of these lines cheaper.",
)
CHANGES = [EVALUATE_LESS_OFTEN, SAVE_LESS_OFTEN, LOG_LESS_OFTEN, WIDER_ROLLOUT]
