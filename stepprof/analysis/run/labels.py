"""What a stack shows a thread to be doing: the cause that it is evidence of, if any."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from stepprof.recording.frames import Frame, Stack, is_nearby, user_frame
from stepprof.recording.model import Event

# Matched against "file:function" of library frames. The first rule that fits a stack wins.
_LIBRARY_RULES = [
    (cause, re.compile(pattern))
    for cause, pattern in (
        (
            "recompile",
            r"torch/_dynamo/convert_frame\.py|torch/_inductor/(compile_fx|codecache)\.py",
        ),
        ("debug_mode", r"torch/fx/traceback\.py:format_stack"),
        (
            "checkpoint",
            r"torch/serialization\.py:_?(legacy_)?save|safetensors/\w+\.py:(save|_flatten|_tobytes)"
            r"|torch/distributed/checkpoint/|oneflow/framework/check_point\w*\.py:save"
            r"|/model_checkpoint\.py:_save|joblib/numpy_pickle\.py:dump|npyio\w*\.py:_?savez?"
            r"(_compressed)?$|:_?save_(checkpoint|pretrained|model|state)$",
        ),
        (
            "logging",
            r"/(tensorboardX?|wandb|mlflow|comet_ml|neptune|clearml|aim|visdom|swanlab|loguru"
            r"|matplotlib|seaborn|plotly|logging|loggers|progress|rich)/|/csv\.py:"
            r"|/tqdm/\w+\.py:(?!__iter__)|torchvision/utils\.py:(save_image|make_grid)"
            r"|PIL/Image\.py:save|:to_csv$|:savetxt$|trainer\.py:log$"
            r"|logger_connector\.py:log_metrics$|lightning\S*/core/module\.py:log(_dict)?$"
            r"|/progbar\w*\.py:|stable_baselines3/common/logger\.py",
        ),
        ("evaluation", r"/loops/evaluation_loop\.py:run$|transformers/trainer\.py:_?evaluate$"),
    )
]
# Calls into C leave no frame, so the user's line is all there is to go by.
_SOURCE_RULES = [
    ("checkpoint", re.compile(r"\b(pickle|dill)\.dump\(|\b(torch|flow)\.save\(|\bsave_file\(")),
    ("logging", re.compile(r"^print\(|\.writerows?\(|\blog\w*\.(write|flush)\(")),
]
# Libraries that call back into the user's code as part of their own work.
_CALLS_BACK = re.compile(
    r"/logging/__init__\.py|torch/serialization\.py|:_?save_checkpoint$|:log_metrics$"
    r"|/loops/evaluation_loop\.py:run$|transformers/trainer\.py:(_?evaluate|log)$"
)
# Under a trainer the innermost frame is deep in PyTorch. These say which of its jobs is running.
_TRAINER_JOB = re.compile(
    r"transformers/trainer\w*\.py:(_?save\w*|evaluate|log|get_batch_samples)$"
    r"|lightning\S*/(callbacks|loggers)/|/loops/evaluation_loop\.py:run$"
    r"|/loops/fetchers\.py:|lightning\S*/core/module\.py:log(_dict)?$"
)
_SAVES = re.compile(r"save|checkpoint|ckpt", re.IGNORECASE)
_PART_OF_A_SAVE = re.compile(
    r"\bopen\(|\bshutil\.|\bos\.(fsync|replace|rename|remove|unlink)\(|\bstate_dict\("
)
_EVALUATES = re.compile(r"eval|valid|test|estimate_loss", re.IGNORECASE)
_TRAINER = re.compile(r"/(pytorch_)?lightning\w*/|/transformers/trainer\w*\.py|/accelerate/")
# Frames that only pass a call on.
_PLUMBING = re.compile(
    r"/(nn/modules/module|contextlib|_contextlib|runpy|functools)\.py|/threading\.py:(_boot|run)"
    r"|^/<|:_?(\w*wrapper|wrapped\w*|inner|decorate\w*|use_grad|fn)$|/tqdm/\w+\.py:__iter__"
    r"|:error_handler$|/data/_utils/(worker|fetch)\.py"
)
_FRAMEWORK = re.compile(
    r"(^|-packages|/pytorch)/(torch|oneflow|triton)/|/torchinductor_\w+/|/c[a-z2-7]{51}\.py"
    # In a folder of another name. An environment or a backend of Keras may be called torch too.
    r"|^(?!.*(-packages|/lib/python|/backend/)).*/(torch|oneflow|triton)/"
)
_FETCHER = re.compile(r"/data/_utils/fetch\.py")
# The user's line, and the file and the name of a library function that runs the loop under it.
TrainerFrames = frozenset[tuple[Frame | None, str, str]]


def label_stacks(stacks: list[Stack], events: list[Event]) -> list[str]:
    """One label a stack; `user_code` where nothing more specific shows."""
    labels = [_label(stack) for stack in stacks]
    saves = [s for s, label in zip(stacks, labels, strict=True) if label == "checkpoint"]
    saving = _functions(saves, _SAVES)
    saving_lines = {frame for frame in map(user_frame, saves) if frame is not None}
    in_every_step = {(f.file, f.function) for e in events if e.kind == "update" for f in e.stack}
    passes = list({event.stack for event in events if event.kind == "evaluation" and event.stack})
    evaluating = _functions(passes, _EVALUATES)
    for index, stack in enumerate(stacks):
        if labels[index] != "user_code":
            continue
        functions = {(frame.file, frame.function) for frame in stack} - in_every_step
        if functions & saving or _is_part_of_a_save(stack, saving_lines):
            labels[index] = "checkpoint"
        elif functions & evaluating or any(stack[: len(each)] == each for each in passes):
            labels[index] = "evaluation"
    return labels


def find_trainer_frames(stacks: list[Stack], sampled: Iterable[tuple[int, int]]) -> TrainerFrames:
    """The library functions that run the loop, which are those seen in several phases.

    `sampled` pairs an index into the stacks with a phase.
    """
    phases = defaultdict(set)
    for index, phase in sampled:
        line = user_frame(stacks[index])
        for frame in _below_user(stacks[index]):
            phases[line, frame.file, frame.function].add(phase)
    several = [key for key, seen in phases.items() if len(seen) > 1]
    return frozenset(key for key in several if not is_framework(Frame(key[1], 0, key[2])))


def is_save_call(stack: Stack) -> bool:
    """Whether it stands in a library's function that writes a checkpoint."""
    return bool(stack) and not stack[-1].user and _label(stack) == "checkpoint"


def passes_through(stack: Stack, path: str) -> bool:
    return any(path in frame.file.replace("\\", "/") for frame in stack if not frame.user)


def is_framework(frame: Frame) -> bool:
    return _FRAMEWORK.search(_name(frame)) is not None


def library_frame(stack: Stack, trainer: TrainerFrames = frozenset()) -> Frame | None:
    """The library function that the user's innermost line called.

    A trainer's `fit()` would say nothing, so there it is the job that the trainer is running, or
    else the first function outside the trainer. In a loader it is the innermost transform.
    """
    inside, line = _below_user(stack), user_frame(stack)
    entries = [frame for frame in reversed(inside) if not _PLUMBING.search(_name(frame))]
    if any(_FETCHER.search(_name(frame)) for frame in stack):
        below = list(takewhile(lambda frame: not _FETCHER.search(_name(frame)), inside))
        loading = [frame for frame in entries if frame in below]
        transforms = [frame for frame in loading if frame.function in ("__call__", "forward")]
        calls = [frame for frame in loading if not frame.function.startswith("__getitem")]
        if loading:
            return next(iter(transforms[-1:] + calls * (below != inside) + loading))
    jobs = [frame for frame in inside if _TRAINER_JOB.search(_name(frame))]
    # A trainer may run the rest of its step inside the optimizer, so its last frame counts.
    own = [_TRAINER.search(_name(f)) or (line, f.file, f.function) in trainer for f in entries]
    beyond = entries[max((n for n, is_own in enumerate(own, 1) if is_own), default=0) :]
    return next(iter(jobs + beyond + entries[-1:]), None)


def _below_user(stack: Stack) -> list[Frame]:
    """The frames below the user's innermost line, innermost first."""
    return list(takewhile(lambda frame: not frame.user, reversed(stack)))


def _name(frame: Frame) -> str:
    return "/" + frame.file.replace("\\", "/") + ":" + frame.function


def _label(stack: Stack) -> str:
    innermost = user_frame(stack)
    below = max((index for index, frame in enumerate(stack) if frame.user), default=-1)
    names = [
        _name(frame)
        for index, frame in enumerate(stack)
        if not frame.user and (index > below or _CALLS_BACK.search(_name(frame)))
    ]
    for cause, pattern in _LIBRARY_RULES:
        if any(pattern.search(name) for name in names):
            return cause
    if innermost is not None and innermost is stack[-1]:
        for cause, pattern in _SOURCE_RULES:
            if pattern.search(innermost.source):
                return cause
    return "user_code"


def _functions(stacks: list[Stack], name: re.Pattern[str]) -> set[tuple[str, str]]:
    """The innermost function of each stack that is named for the job and does nothing else."""
    found = set()
    for stack in stacks:
        named = [f for f in stack if name.search(f.function) and not _is_main_loop(f.function)]
        found |= {(frame.file, frame.function) for frame in named[-1:]}
    return found


def _is_part_of_a_save(stack: Stack, saves: set[Frame]) -> bool:
    """Gathering the state, truncating the old file, syncing the new one and copying it all are."""
    lines = [frame for frame in stack if frame.user and _PART_OF_A_SAVE.search(frame.source)]
    return any(is_nearby(save, line) for line in lines for save in saves)


def _is_main_loop(function: str) -> bool:
    return "train" in function.lower() or function.startswith(("test_", "pytest", "_maybe"))
