"""Finds, in an op's stack, the line that called its model or one of the modules around it."""

from stepprof.features.work.step_work import CountedOp
from stepprof.recording.frames import Stack, user_frame


def call_of_model(op: CountedOp) -> Stack:
    """An op in no module has only its own line."""
    calls = _module_calls(op.stack)
    return op.stack[: calls[0]] if calls and user_frame(op.stack[: calls[0]]) else op.stack


def call_of_module(op: CountedOp, module: str) -> Stack:
    """A container that is never called has a name and no frame, so the count starts outside."""
    calls, depth = _module_calls(op.stack), module.count(".")
    if not calls:
        return op.stack
    stack = op.stack[: calls[min(depth, len(calls) - 1)]]
    return stack if user_frame(stack) else op.stack


def _module_calls(stack: Stack) -> list[int]:
    return [depth for depth, frame in enumerate(stack) if frame.function == "_wrapped_call_impl"]
