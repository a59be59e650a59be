"""`recompile`, `checkpoint` and `logging`, which the stacks give away."""

from collections.abc import Iterator

from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.grouping import group_places
from stepprof.analysis.run import Place
from stepprof.analysis.units import counted, duration, size
from stepprof.recording.model import Floats, Ints

MIN_WRITTEN_BYTES = 100_000


def claim(contrast: Contrast) -> Iterator[Claim]:
    for cause in ("recompile", "checkpoint", "logging"):
        places = contrast.by_place(cause)
        for group in [places] if cause == "recompile" else group_places(contrast, places):
            seconds = contrast.take(total(group, contrast.left))
            yield _claim(contrast, cause, group, seconds)


def _claim(contrast: Contrast, cause: str, places: dict[Place, Floats], seconds: Floats) -> Claim:
    def explain(units: Ints) -> Explanation:
        took = duration(seconds[units].mean()) + (" a step" if contrast.steady else "")
        stack = contrast.heaviest_stack(units, places)
        if cause == "logging":
            return Explanation(
                f"Logging took {took}, on the training thread.",
                "log less often or less data, or hand it to a background thread.",
                stack,
            )
        if cause == "checkpoint":
            written = contrast.extra("written_bytes")[units].mean()
            return Explanation(
                f"Saving took {took}"
                + (f" and wrote {size(written)}." if written > MIN_WRITTEN_BYTES else "."),
                "save less often, or copy the state and write it on another thread.",
                stack,
            )
        evidence = f"torch.compile took {took}"
        frames = contrast.extra("compiles")[units].mean()
        evidence += f" to compile {counted(round(frames, 1), 'frame')}." if frames else "."
        reasons = [e.detail for e in contrast.run.timeline.events if e.kind == "recompile"]
        reasons = list(filter(None, reasons))
        if reasons:
            evidence += f" The last guard to fail, in {reasons[-1]}."
        return Explanation(
            evidence,
            "pad inputs to a few shapes or compile with dynamic=True, and pass changing numbers "
            "as tensors. TORCH_LOGS=recompiles lists every guard that fails.",
            stack,
        )

    return Claim(cause, seconds, explain)
