"""The rules for hidden syncs, against CUDA's own count."""

import sys

import pytest

from tests.support import call, write_script

pytestmark = pytest.mark.cuda

PROGRAM = """
    import os, pathlib, warnings, numpy, torch, stepprof
    from torch.nn import functional
    x, host = torch.ones(6, 4, device="cuda"), torch.ones(6, 4)
    mask, rows, scalar = x > 0, torch.zeros(2, device="cuda").long(), x[0, 0].long()
    weights = torch.ones(6, 4, device="cuda", requires_grad=True)

    class Reads(torch.autograd.Function):
        forward = staticmethod(lambda context, given: given.clone())
        backward = staticmethod(lambda context, gradient: (gradient.sum().item(), gradient)[1])

    LINES = '''
    x[mask]
    x[rows]
    x[1:, None]
    x[[0, 1]]
    x[rows.cpu()]
    x[host > 0]
    x.clone()[host > 0] = 1.0
    x.clone()[host[:, 0] > 0] = x[0]
    x[numpy.array([0, 1])]
    x[scalar]
    x[:scalar]
    x.clone()[mask] = 1.0
    x.clone()[rows] = x[:2]
    x.clone()[rows] = 1.0
    x.clone()[0] = 1.0
    x.clone()[0] = host[0]
    x.nonzero()
    torch.where(mask)
    torch.where(mask, x, 0.0)
    x.masked_select(mask)
    x.masked_fill(mask, 0.0)
    x.unique()
    torch.equal(x, x + 1)
    torch.allclose(x, x + 1)
    torch.zeros(scalar, device="cuda")
    torch.tensor([1.0], device="cuda")
    torch.tensor([1.0])
    torch.as_tensor(host, device="cuda")
    torch.as_tensor(x, device="cuda")
    x.new_tensor([1.0])
    host.type_as(x)
    x.to(torch.float64)
    host.to("cuda", non_blocking=True)
    x.repeat_interleave(2)
    functional.one_hot(rows)
    functional.one_hot(rows, 3)
    torch.ops.aten.nonzero(x)
    weights.cumprod(0).sum().backward()
    (weights.cumprod(0), weights.sum().backward())
    Reads.apply(weights).sum().backward()
    '''.strip().splitlines()
    LINES = [line.strip() for line in LINES]

    def true_count(line):
        exec(line)
        # An op that is called through torch.ops prints its warning from C++.
        with warnings.catch_warnings(record=True) as caught, open("printed", "w") as printed:
            warnings.simplefilter("always")
            os.dup2(printed.fileno(), 2)
            torch.cuda.set_sync_debug_mode("warn")
            exec(line)
            torch.cuda.set_sync_debug_mode("default")
            os.dup2(stderr, 2)
        messages = [str(each.message) for each in caught] + [pathlib.Path("printed").read_text()]
        return sum(each.count("called a synchronizing") for each in messages)

    stderr = os.dup(2)
    truth = {line: true_count(line) for line in LINES}
    with stepprof.profile(quiet=True, trace_steps=range(100)) as prof:
        for line in prof.steps(LINES):
            exec(line)
    traces = prof.report().timeline.traces
    counts = [sum(op.syncs for op in trace.ops) for trace in traces]
    told = dict(zip(LINES, counts, strict=True))
    wrong = {line: (told[line], truth[line]) for line in LINES if told[line] != truth[line]}
    assert not wrong, wrong
    assert sum(map(bool, truth.values())) > 20
"""


def test_each_kind_of_hidden_sync_is_counted_and_no_other(tmp_path):
    result = call([sys.executable, write_script(tmp_path, PROGRAM)], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
