"""Changes to the model's inputs, its number formats, its optimizer and how it is compiled."""

import re

from stepprof.analysis.changes.change import Change, for_cause
from stepprof.analysis.changes.facts import Facts
from stepprof.analysis.run.labels import passes_through

_FUSABLE = re.compile(r"torch/optim/(adamw?|sgd|adagrad)\.py")


def _can_fuse(facts: Facts) -> bool:
    is_scaler = passes_through(facts.stack, "amp/grad_scaler.py")
    if facts.call is not None and not is_scaler:
        return False
    if (is_possible := facts.setting("optimizer_can_fuse")) is not None:
        return bool(is_possible)
    # Without that fact, the optimizer's file tells its class, and the finding that it is unfused.
    ops = facts.run.normal_trace.ops if facts.run.normal_trace and facts.cause else []
    return any(_FUSABLE.search(frame.file) for op in ops for frame in op.site.stack[-2:])


def _word_fusing(facts: Facts) -> str:
    fix = "pass fused=True to the optimizer"
    if facts.setting("optimizer_foreach"):
        fix += ", in place of foreach=True"
    if facts.setting("trainer_makes_adamw"):
        fix = 'pass optim="adamw_torch_fused" to TrainingArguments'
    return f"{fix}, and GradScaler need not read its overflow check." if facts.call else f"{fix}."


def _needs_foreach(facts: Facts) -> bool:
    is_open = facts.setting("optimizer_can_foreach", True) and not facts.setting(
        "optimizer_foreach"
    )
    return facts.cause == "many_small_ops" and facts.run.on_device and bool(is_open)


def _word_shapes(facts: Facts) -> str:
    fix = facts.worded(
        "pad or bucket inputs to a few shapes", "pass pad_to_multiple_of=64 to the data collator"
    )
    if facts.cause == "recompile":
        return (
            f"{fix} or compile with dynamic=True, and pass changing numbers as tensors. "
            "TORCH_LOGS=recompiles lists every guard that fails."
        )
    if facts.setting("cudnn_benchmark"):
        return f"{fix}, or turn torch.backends.cudnn.benchmark off."
    return f"{fix}."


def _word_launches(facts: Facts) -> str:
    if facts.run.counter("compiles").any():
        return 'use larger batches, or compile with mode="reduce-overhead", which uses CUDA graphs.'
    return facts.worded(
        'use larger batches, or torch.compile(mode="reduce-overhead") or a CUDA graph.',
        'raise per_device_train_batch_size, or pass torch_compile_mode="reduce-overhead" to '
        "TrainingArguments.",
        'use larger batches, or pass torch.compile(model, mode="reduce-overhead") to fit().',
    )


FUSED_OPTIMIZER = Change("fused_optimizer", _can_fuse, _word_fusing)
FOREACH_OPTIMIZER = Change(
    "foreach_optimizer", _needs_foreach, lambda _: "pass foreach=True to the optimizer."
)
FEWER_LAUNCHES = Change(
    "fewer_launches",
    lambda facts: facts.cause == "many_small_ops" and facts.run.on_device,
    _word_launches,
)
FEWER_SHAPES = Change(
    "fewer_shapes", lambda facts: facts.cause in ("new_shape", "recompile"), _word_shapes
)
KEEP_GRAPH = for_cause(
    "keep_graph",
    "recompile",
    "make each graph once and keep it; call it before the loop to pay there.",
)
CAP_LENGTH = for_cause(
    "cap_length", "larger_input", "cap the length, or batch by total size so that steps are even."
)
FLOAT32 = for_cause(
    "float32",
    "precision",
    "unless you need the precision, cast the model and its data with .float(). NumPy's default "
    "type is float64.",
)
FLUSH_DENORMAL = Change(
    "flush_denormal",
    lambda facts: facts.cause == "precision" and not facts.run.on_device,
    lambda _: "call torch.set_flush_denormal(True) at the start.",
)
CHANGES = [
    FUSED_OPTIMIZER,
    FOREACH_OPTIMIZER,
    FEWER_LAUNCHES,
    FEWER_SHAPES,
    KEEP_GRAPH,
    CAP_LENGTH,
    FLOAT32,
    FLUSH_DENORMAL,
]
