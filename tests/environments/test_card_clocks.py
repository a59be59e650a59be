"""Which card NVML is asked about, and the reason that is given when it has no answer."""

import sys
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from stepprof.capture.pytorch.devices.card_clocks import CardClocks

CARDS = {b"GPU-aaaa": 1100, b"GPU-bbbb": 1500, b"GPU-cccc": None, b"MIG-dddd": None}
BOTH_CALLS = {"Event": lambda _: 4, "Throttle": lambda _: 8}


class NvmlError(Exception):
    pass


def refuse(*_):
    raise NvmlError("Not Supported")


def make_nvml(calls=BOTH_CALLS, count=3):
    return SimpleNamespace(
        NVMLError=NvmlError,
        NVML_CLOCK_SM=1,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: count,
        nvmlDeviceGetHandleByIndex=lambda index: list(CARDS)[index],
        nvmlDeviceGetHandleByUUID=lambda uuid: uuid if uuid in CARDS else refuse(),
        nvmlDeviceGetClockInfo=lambda card, _: CARDS[card] or refuse(),
        **{f"nvmlDeviceGetCurrentClocks{name}Reasons": call for name, call in calls.items()},
    )


def read_twice(monkeypatch, nvml, uuid, name="NVIDIA A100"):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    reasons = []
    clocks = CardClocks(name, uuid, SimpleNamespace(skip=lambda _, reason: reasons.append(reason)))
    first, second = clocks.read(), clocks.read()
    assert first == second and len(reasons) == (first is None)
    return first or reasons[0]


def test_the_card_is_found_by_its_uuid_whatever_its_number(monkeypatch):
    assert read_twice(monkeypatch, make_nvml(), "bbbb") == (1500, 4)


def test_without_a_uuid_only_a_machine_s_one_card_is_read(monkeypatch):
    assert read_twice(monkeypatch, make_nvml(count=1), None) == (1100, 4)
    assert "does not say which" in read_twice(monkeypatch, make_nvml(), None)


@pytest.mark.parametrize(
    ("uuid", "name", "words"),
    [
        ("dddd", "NVIDIA H100", "for a MIG instance"),
        ("cccc", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "for a MIG instance"),
        ("cccc", "NVIDIA A100", "for this card (Not Supported)"),
        ("eeee", "AMD Instinct MI300X", "does not list the card"),
    ],
)
def test_a_skipped_check_has_the_true_reason(monkeypatch, uuid, name, words):
    assert words in read_twice(monkeypatch, make_nvml(), uuid, name)


def test_missing_bindings_are_named(monkeypatch):
    assert "needs nvidia-ml-py" in read_twice(monkeypatch, None, "aaaa")


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ({"Event": lambda _: 4}, (1500, 4)),
        ({"Throttle": lambda _: 8}, (1500, 8)),
        ({"Event": refuse, "Throttle": lambda _: 8}, (1500, 8)),
    ],
)
def test_throttle_reasons_come_from_whichever_call_exists(monkeypatch, calls, expected):
    assert read_twice(monkeypatch, make_nvml(calls), "bbbb") == expected


def test_bindings_without_either_call_skip_the_check(monkeypatch):
    assert "gives none for this card" in read_twice(monkeypatch, make_nvml({}), "bbbb")
