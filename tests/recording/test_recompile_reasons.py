"""A reason for compiling again says what changed, and never to what."""

import pytest

import stepprof
from stepprof.recording.recompile_reasons import UNKNOWN, describe_recompile, without_values
from tests.recording.writing import FakeRun


def forward(self, x, name, batch, *args):
    return self.fc(x) * self.scale


SIZE = "size mismatch at index 0. expected 4, actual 5"
# The reasons that start with a compile id are as PyTorch 2.13 words them, and the others as 2.4.
REASONS = [
    ("0/0: name == 'SECRET: a  # b'  # f(name)  # a.py:3 in f\nUser", "the value of name changed"),
    ("L['name'] == 'a: SECRET'", "the value of name changed"),
    ("0/1: name <= 987654  # if name > limit:", "the value of name changed"),
    ("0/0: name == Mode(url=SECRET)", "the value of name changed"),
    ("0/0: name == \"x.size() L['SECRET']\"", "the value of name changed"),
    ("0/0: self.scale == 0.987654", "the value of self.scale changed"),
    ("0/0: self.SECRET == 1  # getattr(self, name)  # a.py:3", "the value of self[...] changed"),
    ("0/0: self._modules['1'].p == 0.1  # drop(self.p)  # a.py:3", "the value of self.1.p changed"),
    ("0/0: G['os'].environ._data[b'SECRET'] == b'SECRET'", "the value of os.environ[...] changed"),
    ("0/0: list(dict.keys(batch))[0] == 'SECRET'", "the keys of batch changed"),
    ("not ___dict_contains('SECRET', L['batch'])", "the keys of batch changed"),
    ("0/2: KeyError on batch['SECRET']", "the keys of batch[...] changed"),
    ("0/2: len(batch) != 987654", "the length of batch changed"),
    ("0/0: ___check_type_id(x, 987654), type=<class 'SECRET'>", "the type of x changed"),
    ("___check_obj_id(L['name'], 987654)", "the identity of name changed"),
    ("hasattr(L['batch'], 'SECRET')", "the attributes of batch changed"),
    ('0/0: Duplicate tensors found: ["x", "batch[\'SECRET\']"]', "the identity of x changed"),
    ("0/1: 2 <= x.size()[0] <= 987654", "the shape of x changed"),
    (f"0/0: tensor 'x' {SIZE}", f"tensor 'x' {SIZE}"),
    (f"tensor 'L['args'][0]' {SIZE}", f"tensor 'args[0]' {SIZE}"),
    (f"0/0: tensor 'batch['SECRET']' {SIZE}", f"tensor 'batch[...]' {SIZE}"),
    (f"0/0: tensor 'batch[987654]' {SIZE}", f"tensor 'batch[...]' {SIZE}"),
    ("0/0: GLOBAL_STATE changed: grad_mode ", "GLOBAL_STATE changed: grad_mode"),
    ("0/0: some later wording about SECRET", UNKNOWN),
]


@pytest.mark.parametrize(("reason", "words"), REASONS)
def test_a_reason_is_worded_without_its_values(reason, words):
    detail = describe_recompile(forward.__code__, reason)
    assert detail == f"forward: {words}"
    assert without_values(detail) == detail


@pytest.mark.parametrize("reason", [reason for reason, _ in REASONS])
def test_so_is_one_that_an_older_recording_holds(reason):
    held = reason.split("\n")[0].split("  #")[0].split(": ", 1)[-1].strip()
    detail = without_values(f"forward: {held}")
    assert detail.startswith("forward: ") and "SECRET" not in detail and "987654" not in detail


def test_reading_a_recording_applies_it(tmp_path):
    run = FakeRun(tmp_path)
    run.writer.note("event", run.now, "recompile", 0.0, 0, "scale: source == 'SECRET'")
    run.step((0, 0.1))
    (event,) = stepprof.analyze(run.finish()).timeline.events
    assert event.detail == "scale: the value of source changed"
