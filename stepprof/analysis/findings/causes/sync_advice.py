"""How to do without each kind of sync."""

import re

from stepprof.analysis.findings.line_ops import passes_through
from stepprof.analysis.units import place
from stepprof.recording.frames import user_frame
from stepprof.recording.model import CallSite

KEEP_ON_DEVICE = "keep the value on the device, and read it only when you log"
COPY_LESS = (
    "shrink the data on the device first, copy less often, or copy into pinned memory with "
    "non_blocking=True"
)
UPLOAD = "make the tensor on the device, or upload from pinned memory with non_blocking=True"
NOTHING_TO_FIX = "none needed: queued work ran meanwhile, so removing it would save almost nothing."
MAX_PARTNERS = 3
_BY_LIBRARY = {
    "amp/grad_scaler.py": "GradScaler reads its overflow check, unless the optimizer has "
    "fused=True. With bf16 autocast you need no scaler",
    "torch/distributions/": "pass validate_args=False to the distribution",
}
_BY_OP = {
    r"^backward$": "an op of the model syncs in its gradient, as prod and mask indexing do: "
    "replace it",
    r"synchronize$": "remove the call, or make it only when you log",
    r"^bool$": "branch on the device with torch.where, or test the value less often",
    r"(::|\.)(as_)?tensor$": "use a Python number, or make the tensor once, before the loop",
    r"repeat_interleave": "pass output_size",
    r"one_hot": "pass num_classes",
    r"linalg_(cholesky|inv|solve|lu_factor|ldl_factor)$|::(cholesky|inverse)$": "use the "
    "function's _ex form in torch.linalg, which does not read its error code",
    r"^index$|select(?<!masked_select)$|::(arange|linspace|zeros|ones|empty|full|view|reshape"
    r"|expand|repeat|narrow|topk|slice|copy_)$": "an index or a size is read from the device: keep "
    "that number on the CPU",
    r"::(index|index_put_?|nonzero|argwhere|where|masked_select|_?unique\w*|bincount)$": "avoid "
    "results whose size depends on the data: multiply by the mask or use torch.where",
}


def advise_on_sync(site: CallSite, is_copying: bool = False) -> str:
    """`is_copying` says that the transfer itself takes a fair part of the time."""
    for path, advice in _BY_LIBRARY.items():
        if passes_through(site.stack, path):
            return advice
    if site.kind == "device_copy" and not site.op.endswith("tensor"):
        return (
            UPLOAD if site.direction == "to_device" else COPY_LESS if is_copying else KEEP_ON_DEVICE
        )
    return next((a for name, a in _BY_OP.items() if re.search(name, site.op)), KEEP_ON_DEVICE)


def advise_on_partners(site: CallSite, partners: tuple[CallSite, ...], fix: str) -> tuple[str, str]:
    """A sentence of evidence, and the fix with that of each sync that must go too."""
    lines = [(line, each) for each in partners if (line := user_frame(each.stack)) is not None]
    others = [(line, each) for line, each in lines if line != user_frame(site.stack)]
    if not others:
        return "", f"{fix}."
    named = ", ".join(place(line) for line, _ in others[:MAX_PARTNERS])
    if len(others) > MAX_PARTNERS:
        named += f" and {len(others) - MAX_PARTNERS} more"
    fixes = {fix: ""}
    for line, each in others[:MAX_PARTNERS]:
        fixes.setdefault(advise_on_sync(each), f"At {place(line)}, ")
    syncs = "syncs" if len(others) > 1 else "sync"
    text = f" The saving needs the {syncs} at {named} to go too."
    return text, " ".join(f"{where}{advice}." for advice, where in fixes.items())
