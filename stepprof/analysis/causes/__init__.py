"""One module for each cause, or for a few that share their evidence."""

from collections.abc import Callable, Iterable

from stepprof.analysis.causes import (
    allocator,
    backpressure,
    collector,
    contention,
    device_waits,
    device_work,
    evaluation,
    inputs,
    libraries,
    loader,
    log_lines,
    queued_work,
    traced_ops,
    user_code,
)
from stepprof.analysis.contrast import Claim, Contrast

Cause = Callable[[Contrast], Iterable[Claim]]

# Each claims from what the ones before it have left, so the more specific come first.
OF_HOST_TIME: tuple[Cause, ...] = (
    collector.claim,
    queued_work.claim_compilation,
    backpressure.claim_asynchronous,
    queued_work.claim,
    device_waits.claim,
    loader.claim,
    libraries.claim,
    evaluation.claim,
    log_lines.claim,
    inputs.claim,
    traced_ops.claim,
    allocator.claim_device,
    allocator.claim_host,
    traced_ops.claim_drained_queue,
    contention.claim_gil,
    user_code.claim_rare_lines,
    backpressure.claim,
    contention.claim_cpu,
    user_code.claim_usual_lines,
)
OF_DEVICE_TIME: tuple[Cause, ...] = (evaluation.claim_device, inputs.claim, device_work.claim)
OF_EVERY_STEP: tuple[Cause, ...] = (
    collector.claim,
    device_waits.claim,
    loader.claim,
    libraries.claim,
    evaluation.claim,
    inputs.claim_every_step,
    traced_ops.claim_every_step,
    contention.claim_gil,
    contention.claim_cpu,
)
