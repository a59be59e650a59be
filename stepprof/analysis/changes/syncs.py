"""How to do without each kind of sync and blocking copy."""

import re
from dataclasses import replace

from stepprof.analysis.changes.change import Advice, Change, advise, for_cause
from stepprof.analysis.changes.facts import HUGGING_FACE, LIGHTNING, Facts
from stepprof.analysis.changes.loading import is_on_device
from stepprof.analysis.changes.model import FUSED_OPTIMIZER
from stepprof.analysis.changes.routines import LOG_LESS_OFTEN
from stepprof.analysis.run.labels import passes_through
from stepprof.recording.model import CallSite

_TRAINER_LOOP = re.compile(r"transformers/trainer\.py:(_inner_training_loop|_run_epoch)$")
_BY_OP = {
    r"^backward$": "an op of the model syncs in its gradient, as prod and mask indexing do: "
    "replace it.",
    r"synchronize$": "remove the call, or make it only when you log.",
    r"^bool$": "branch on the device with torch.where, or test the value less often.",
    r"(::|\.)(as_)?tensor$": "use a Python number, or make the tensor once, before the loop.",
    r"repeat_interleave": "pass output_size.",
    r"one_hot": "pass num_classes.",
    r"linalg_(cholesky|inv|solve|lu_factor|ldl_factor)$|::(cholesky|inverse)$": "use the "
    "function's _ex form in torch.linalg, which does not read its error code.",
    r"^index$|select(?<!masked_select)$|::(arange|linspace|zeros|ones|empty|full|view|reshape"
    r"|expand|repeat|narrow|topk|slice|copy_)$": "an index or a size is read from the device: keep "
    "that number on the CPU.",
    r"::(index|index_put_?|nonzero|argwhere|where|masked_select|_?unique\w*|bincount)$": "avoid "
    "results whose size depends on the data: multiply by the mask or use torch.where.",
}


def advise_on_call(facts: Facts, call: CallSite, is_copying: bool = False) -> Advice:
    """`is_copying` says that the transfer itself takes a fair part of the time."""
    download = COPY_LESS if is_copying else READ_LESS_OFTEN
    of_libraries = (NO_NAN_FILTER, LOG_LESS_OFTEN, FUSED_OPTIMIZER, NO_SCALER, NO_VALIDATE_ARGS)
    general = (PIN_MEMORY, NON_BLOCKING_UPLOAD, AVOID_SYNCING_OP, download, READ_LESS_OFTEN)
    return advise(replace(facts, call=call, stack=call.stack), *of_libraries, *general)


def _is_transfer(call: CallSite | None, direction: str) -> bool:
    if call is None or call.kind != "device_copy" or call.op.endswith("tensor"):
        return False
    return call.direction == direction


def _is_nan_filter(facts: Facts) -> bool:
    call = facts.call
    if call is None or not call.stack or facts.setting("trainer_nan_filter") is False:
        return False
    where = f"{call.stack[-1].file}:{call.stack[-1].function}".replace("\\", "/")
    return call.op == "bool" and _TRAINER_LOOP.search(where) is not None


def _needs_pinning(facts: Facts) -> bool:
    """Only a batch can be pinned by its loader, and not a tensor that the step itself has made."""
    if facts.loader is None or not facts.run.on_device:
        return False
    if facts.loader.loader.setup.pins_memory is not False or is_on_device(facts.loader.loader):
        return False
    calls = facts.run.timeline.call_sites if facts.cause is None else [facts.call]
    return any(_is_transfer(each, "to_device") and each and not each.origin for each in calls)


def _word_pinning(facts: Facts) -> str:
    return facts.worded(
        "pass pin_memory=True to the DataLoader, and upload with non_blocking=True.",
        'pass dataloader_pin_memory=True and accelerator_config={"non_blocking": True} to '
        "TrainingArguments.",
        "pass pin_memory=True to the DataLoader.",
    )


def _is_trainers_upload(facts: Facts) -> bool:
    libraries = {HUGGING_FACE: "/accelerate/", LIGHTNING: "lightning"}
    path = libraries.get(facts.trainer or "")
    return path is not None and passes_through(facts.stack[-1:], path)


def _needs_non_blocking(facts: Facts) -> bool:
    if not _is_transfer(facts.call, "to_device"):
        return False
    is_set = facts.trainer == LIGHTNING or facts.setting("trainer_non_blocking")
    return not (is_set and _is_trainers_upload(facts))


def _word_non_blocking(facts: Facts) -> str:
    if _is_trainers_upload(facts):
        return 'pass accelerator_config={"non_blocking": True} to TrainingArguments.'
    return "make the tensor on the device, or upload from pinned memory with non_blocking=True."


def _word_op(facts: Facts) -> str:
    call = facts.call
    if call is None or _is_transfer(call, "to_host") or _is_transfer(call, "to_device"):
        return ""
    return next((advice for name, advice in _BY_OP.items() if re.search(name, call.op)), "")


NO_NAN_FILTER = Change(
    "no_nan_filter",
    _is_nan_filter,
    lambda _: "pass logging_nan_inf_filter=False to TrainingArguments.",
)
NO_SCALER = Change(
    "no_scaler",
    lambda facts: facts.call is not None and passes_through(facts.stack, "amp/grad_scaler.py"),
    lambda facts: facts.worded(
        "GradScaler reads its overflow check. With bf16 autocast you need no scaler.",
        "pass bf16=True in place of fp16=True, which needs no GradScaler.",
        'pass precision="bf16-mixed" to the Trainer, which needs no GradScaler.',
    ),
)
NO_VALIDATE_ARGS = Change(
    "no_validate_args",
    lambda facts: (
        facts.call is not None and passes_through(facts.stack[-2:], "distributions/distribution.py")
    ),
    lambda _: "pass validate_args=False to the distribution.",
)
PIN_MEMORY = Change("pin_memory", _needs_pinning, _word_pinning)
NON_BLOCKING_UPLOAD = Change("non_blocking_upload", _needs_non_blocking, _word_non_blocking)
AVOID_SYNCING_OP = Change("avoid_syncing_op", lambda facts: bool(_word_op(facts)), _word_op)
COPY_LESS = Change(
    "copy_less",
    lambda facts: _is_transfer(facts.call, "to_host"),
    lambda _: (
        "shrink the data on the device first, copy less often, or copy into pinned memory with "
        "non_blocking=True."
    ),
)
READ_LESS_OFTEN = Change(
    "read_less_often",
    lambda facts: facts.call is not None and not _is_transfer(facts.call, "to_device"),
    lambda _: "keep the value on the device, and read it only when you log.",
)
MAKE_ON_DEVICE = for_cause(
    "make_on_device",
    "cpu_op",
    "make and compute these tensors on the device: pass device= where they are created.",
)
CHANGES = [
    NO_NAN_FILTER,
    NO_SCALER,
    NO_VALIDATE_ARGS,
    PIN_MEMORY,
    NON_BLOCKING_UPLOAD,
    AVOID_SYNCING_OP,
    COPY_LESS,
    READ_LESS_OFTEN,
    MAKE_ON_DEVICE,
]
