"""The Python stack at each moment, from traced Python calls or from the stacks noted on ops."""

import os
import re
import sys
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path

import numpy as np

from stepprof.importers.activity import vocabulary as words
from stepprof.importers.activity.intervals import (
    LONGEST_TRACE_NS,
    by_thread,
    distinct,
    middles,
    nest,
    thread_time,
)
from stepprof.importers.activity.model import NONE, NS, Activity, Numbering
from stepprof.importers.activity.phases import OTHER, Phases
from stepprof.importers.activity.steps import Steps
from stepprof.recording.frames import Frame, Stack, is_library_file, user_frame
from stepprof.recording.model import OUTSIDE, PHASES, SAMPLE, Ints, Rows

MAX_DEPTH = 200  # frames kept of a deeper stack: the innermost

_FRAME = re.compile(r"^(.*)\((\d{1,9})\): (.*)$")
_OPENS_RANGE = re.compile(r"torch/autograd/profiler\.py|_record_function_enter")
_BUILT_IN = re.compile(r"^<built-in (?:function|method) (\w+)")
# The profiler cuts sys.path off each file's name, and with it the sign of an installed package.
_PACKAGE = re.compile(
    r"^(torch(audio|data|metrics|rec|text|ao|titan|tune)|functorch|triton|numpy|scipy|pandas|PIL"
    r"|sklearn|cv2|sympy|matplotlib|tqdm|rich|(pytorch_)?lightning(_fabric|_utilities)?|accelerate"
    r"|transformers|diffusers|tokenizers|peft|trl|timm|safetensors|huggingface_hub|deepspeed|apex"
    r"|flash_attn|xformers|bitsandbytes|transformer_engine|einops|albumentations|kornia|wandb"
    r"|tensorboardX?|mlflow|hydra|omegaconf|click|absl|fire|typer|ray|mmengine|mmcv|ignite|h5py"
    r"|pyarrow|fsspec|webdataset|yaml|requests|urllib3|google|IPython|ipykernel|tornado|traitlets"
    r"|_?pytest|pluggy|stepprof)/|^(ipykernel_launcher|typing_extensions)\.py$"
    r"|^datasets/(arrow_dataset|iterable_dataset|table|formatting/|features/)"
)


class StackTrack:
    """Stacks are numbered, and only those that are asked for are ever built."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._nodes: list[tuple[int, int]] = []  # the caller's node, and a function's name
        self._built: dict[int, Stack] = {NONE: ()}
        if len(activity.functions):
            spans = by_thread(activity.functions)
            nesting = nest(spans)
            numbers = self._number_nodes(spans, nesting.parents)
        else:
            spans = activity.ranges.compress(activity.ranges["stack"] != NONE)
            # A step's mark has the stack of prof.step(), which is not where the step's time goes.
            spans = by_thread(spans[~activity.is_named(spans, words.PROFILER_STEP)])
            nesting = nest(spans)
            numbers = spans["stack"]
        self.known = bool(len(spans))
        self._track = nesting._replace(owners=np.append(numbers, NONE)[nesting.owners])

    def of(self, spans: Rows, training_thread: int) -> list[Stack]:
        """Autograd's thread runs for the training thread, so it takes that one's line."""
        times = middles(spans)
        behalf = thread_time(training_thread, times % LONGEST_TRACE_NS)
        pairs = list(zip(*(self._track.at(t).tolist() for t in (times, behalf)), strict=True))
        chosen = {pair: self._with_user_line(*pair) for pair in set(pairs)}
        return [chosen[pair] for pair in pairs]

    def sample(self, steps: Steps, phases: Phases) -> tuple[list[Stack], Rows]:
        """The training thread's time by step, stack and phase."""
        changes = self._track.changes
        changes = changes[changes // LONGEST_TRACE_NS == steps.thread] % LONGEST_TRACE_NS
        cuts = distinct(changes, phases.cuts(steps))
        rows = steps.rows(cuts[:-1])
        nodes = self._track.at(thread_time(steps.thread, cuts[:-1]))
        kept = (rows != OUTSIDE) & (nodes != NONE)
        used, nodes = np.unique(nodes[kept], return_inverse=True)
        stacks = Numbering[Stack]()
        numbers = np.array([stacks[self._stack(node)] for node in used.tolist()], np.int64)
        phase = np.minimum(phases.at(cuts[:-1][kept]), OTHER)
        shape = (max(len(steps.starts), 1), max(len(stacks), 1), len(PHASES))
        keys = np.ravel_multi_index((rows[kept], numbers[nodes], phase), shape)
        keys, groups = np.unique(keys, return_inverse=True)
        samples = np.zeros(len(keys), SAMPLE)
        samples["row"], samples["stack"], samples["phase"] = np.unravel_index(keys, shape)
        samples["seconds"] = np.bincount(groups, np.diff(cuts)[kept] * NS)
        return list(stacks), samples

    def _with_user_line(self, own: int, other: int) -> Stack:
        stack = self._stack(own)
        return stack if own == other or user_frame(stack) else self._stack(other) + stack

    def _number_nodes(self, functions: Rows, parents: Ints) -> Ints:
        nodes = Numbering[tuple[int, int]]()
        numbers = [NONE] * (len(functions) + 1)  # the extra one is the parent of the outermost
        pairs = zip(parents.tolist(), functions["name"].tolist(), strict=True)
        for index, (parent, name) in enumerate(pairs):
            numbers[index] = nodes[numbers[parent], name]
        self._nodes = list(nodes)
        return np.array(numbers[:-1], np.int64)

    def _stack(self, number: int) -> Stack:
        if number not in self._built:
            if self._nodes:
                texts: list[str] = []
                node = number
                while node != NONE and len(texts) < MAX_DEPTH:
                    node, name = self._nodes[node]
                    texts.append(self._activity.names[name])
            else:
                texts = self._activity.stack_texts[number].split(";")[:MAX_DEPTH]
                # A range's stack was taken as it opened, but its time passes in the caller.
                texts = list(dropwhile(_OPENS_RANGE.search, texts))
            self._built[number] = tuple(filter(None, map(parse_frame, reversed(texts))))
        return self._built[number]


@lru_cache(maxsize=1 << 14)
def parse_frame(text: str) -> Frame | None:
    """From "train.py(12): main". None for what is not a call, such as "nn.Module: Linear_0"."""
    if match := _BUILT_IN.match(text):
        return Frame("<built-in>", 0, match[1], user=False)
    if match := _FRAME.match(text.strip()):
        return Frame(match[1], int(match[2]), match[3], _is_users(match[1], match[3]))
    return None


def _is_users(path: str, function: str) -> bool:
    path = path.replace("\\", "/")
    if is_library_file(path) or _PACKAGE.match(path) or path == "<string>":
        return False
    top = path.split("/")[0]
    # The name alone would also take a user's folder `code` for the module code.py.
    standard = top.removesuffix(".py") in sys.stdlib_module_names
    if standard and Path(os.__file__).with_name(top).exists():
        return function == "<module>" and top == path  # a script that happens to have its name
    return True
