"""Which lines are the model's own work, and so no loop to be replaced."""

import numpy as np
import pytest

from stepprof.analysis.findings.line_ops import LineOps
from stepprof.recording.frames import Frame
from stepprof.recording.model import CallSite, TracedOp

STACK = (Frame("train.py", 9, "main"), Frame("/env/library/model.py", 5, "forward", user=False))


@pytest.mark.parametrize(
    ("modules", "is_model"),
    [
        (("GPT.body", "GPT.body.embedding"), True),
        (("", "MSELoss", "CosineSimilarity"), False),
        (("GPT.body",), False),
    ],
)
def test_a_line_that_calls_nested_modules_is_the_model_however_small_its_ops(modules, is_model):
    sites = [CallSite("aten::add", "op", "cuda", STACK, module=each) for each in modules]
    ops = [TracedOp(site, 100, 0.001, 0) for site in sites]
    assert LineOps(np.zeros(0, bool), ops).is_model is is_model
