"""Counts from names and shapes, against counts by hand."""

import pytest

from stepprof.features.work.operations import Operand, count_operations
from stepprof.features.work.peaks import CARDS, find_card


def fixed(*shape):
    return Operand(shape)


def learned(*shape):
    return Operand(shape, 1)


IMAGE, HEADS = learned(2, 8, 10, 10), learned(2, 8, 16, 4)
KERNEL, PAIRS = learned(6, 8, 3, 3), 2 * 8 * 16 * 16
CASES = {
    "first layer": ("aten::linear", [fixed(4, 5, 6), learned(7, 6), learned(7)], None, 840, 1),
    "frozen layer": ("aten::linear", [learned(20, 6), fixed(7, 6)], None, 840, 1),
    "frozen first layer": ("aten::linear", [fixed(20, 6), fixed(7, 6)], None, 840, 0),
    "addmm": ("aten::addmm", [learned(7), learned(20, 6), learned(6, 7)], None, 840, 2),
    "broadcast": ("aten::matmul", [learned(3, 1, 4, 5), fixed(2, 5, 6)], None, 6 * 120, 1),
    "vector": ("aten::matmul", [learned(3, 4, 5), learned(5)], None, 60, 2),
    "tensordot": ("aten::tensordot", [learned(3, 4, 5), fixed(4, 5, 6)], (3, 6), 360, 1),
    "experts": ("aten::_grouped_mm", [learned(32, 4), learned(8, 4, 6)], None, 32 * 24, 2),
    "einsum": ("aten::einsum", ["...id,...jd->...ij", [HEADS, HEADS]], None, PAIRS * 4, 2),
    "implicit einsum": ("aten::einsum", ["ij,jk", fixed(3, 4), learned(4, 5)], None, 60, 1),
    "chain": ("einsum", ["ij,jk,kl->il", fixed(2, 3), fixed(3, 4), fixed(4, 5)], None, 64, 0),
    "outer product": ("aten::einsum", ["i,j->ij", [learned(3), learned(4)]], None, 0, 0),
    "convolution": ("aten::conv2d", [IMAGE, KERNEL], (2, 6, 8, 8), 2 * 6 * 64 * 72, 2),
    "depthwise": ("aten::conv2d", [IMAGE, learned(8, 1, 3, 3)], (2, 8, 8, 8), 2 * 8 * 64 * 9, 2),
    "by its strides": (
        "aten::convolution",
        [IMAGE, KERNEL, None, [2, 2], [1, 1], [1, 1], False, [0, 0], 1],
        None,
        2 * 6 * 25 * 72,
        2,
    ),
    "transposed": ("aten::conv_transpose2d", [IMAGE, learned(8, 3, 2, 2)], None, 1600 * 12, 2),
    "a convolution's backward": (
        "aten::convolution_backward",
        [fixed(2, 6, 8, 8), IMAGE, KERNEL, *[None] * 4, False, None, 1, [False, True, True]],
        None,
        2 * 6 * 64 * 72,
        0,
    ),
    "attention": ("aten::scaled_dot_product_attention", [HEADS] * 3, None, PAIRS * 8, 2),
    "causal, with grouped keys": (
        "aten::scaled_dot_product_attention",
        [HEADS, learned(2, 2, 16, 4), learned(2, 2, 16, 4), None, None, True],
        None,
        2 * 8 * (16 * 17 // 2) * 8,
        2,
    ),
    "cell": (
        "aten::lstm_cell",
        [learned(2, 3), [learned(2, 4)] * 2, learned(16, 3), learned(16, 4)],
        None,
        2 * 16 * 7,
        2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_op_is_counted(case):
    op, arguments, result, multiplies, gradients = CASES[case]
    count = count_operations(op, arguments, result=result)
    assert (count.forward, count.backward) == (2 * multiplies, 2 * multiplies * gradients)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [("aten::relu", [IMAGE]), ("aten::mm", [None, None]), ("aten::convolution", [IMAGE, KERNEL])],
)
def test_what_the_arguments_do_not_tell_is_not_guessed(op, arguments):
    assert count_operations(op, arguments) is None


@pytest.mark.parametrize(
    ("device", "tera"),
    [
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA A10", 125),
        ("NVIDIA H100 80GB HBM3", 989.4),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA L40S", 362),
        ("Tesla V100-PCIE-16GB", 112),
        ("NVIDIA GeForce RTX 3090 Ti", 80),
        ("AMD Instinct MI300X", 1307.4),
        ("AMD Instinct MI250X/MI250", 191.5),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA A10-4Q", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA GeForce RTX 3080 Ti", None),
        ("NVIDIA RTX A1000", None),
        ("AMD Radeon Graphics", None),
        (None, None),
    ],
)
def test_a_card_is_known_only_by_its_whole_name(device, tera):
    card = find_card(device)
    assert (card and card.float16) == tera


def test_no_card_is_hidden_by_an_earlier_one():
    assert [find_card(each.name) for each in CARDS] == list(CARDS)
