"""The two shares that a timed step reads from a program's CPU tensors."""

import pytest
import torch

from stepprof.capture.instruments.subnormals import subnormal_share
from stepprof.features.padding.capture import filled_share

FILLED = torch.arange(32) < torch.tensor([[8], [8], [16], [32]])
IDS = torch.arange(2, 130).view(4, 32)


@pytest.mark.parametrize(
    "batch",
    [
        {"input_ids": IDS, "attention_mask": FILLED.long()},
        {"input_ids": IDS, "attention_mask": FILLED.long().flip(1)},
        {"src_key_padding_mask": ~FILLED},
        (IDS * FILLED, torch.ones(4)),
        [[(IDS * FILLED).flip(1)]],
    ],
)
def test_padding_is_found_at_either_end_by_mask_or_by_ids(batch):
    assert filled_share(batch) == 0.5


def test_a_batch_without_padding_is_full_and_one_without_tokens_has_no_share():
    assert filled_share(IDS) > 0.99
    assert filled_share(torch.zeros(4, 32)) is None


def test_nothing_is_read_while_the_program_profiles_itself():
    with torch.profiler.profile() as profiler:
        assert filled_share(IDS * FILLED) is None
    assert not [event for event in profiler.events() if event.name == "aten::slice"]


def test_subnormal_numbers_are_counted_in_the_optimizers_state():
    weight = torch.nn.Parameter(torch.ones(1000))
    optimizer = torch.optim.SGD([weight], momentum=0.9)
    assert subnormal_share(optimizer) == 0
    optimizer.state[weight]["momentum_buffer"] = torch.full((1000,), 1e-42)
    assert subnormal_share(optimizer) == 0.5
