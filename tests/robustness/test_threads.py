"""Other threads call models before training has shown which thread is its own."""

import threading
import time

import pytest

import stepprof
from stepprof.capture.session import Session
from tests.programs import small

torch = pytest.importorskip("torch")


def test_a_forward_pass_that_outlasts_the_first_updates_hides_no_step(tmp_path):
    inside, trained = threading.Event(), threading.Event()

    class Slow(torch.nn.Linear):
        def forward(self, inputs):
            inside.set()
            trained.wait()

    model, optimizer = small.make()
    thread = threading.Thread(target=Slow(1, 1), args=(torch.ones(1),))
    with stepprof.profile(out=tmp_path, quiet=True) as prof:
        thread.start()
        inside.wait()
        for _ in range(10):
            small.train(model, optimizer)
        trained.set()
        thread.join()
    assert prof.report().steps.count == 10


def test_calls_made_while_the_file_is_being_opened(tmp_path, monkeypatch, capsys):
    opening, open_file = threading.Event(), Session._open_file

    def open_slowly(*arguments):
        opening.set()
        time.sleep(0.1)
        open_file(*arguments)

    def call_twice():
        opening.wait()
        for _ in range(2):
            model(torch.ones(16))

    monkeypatch.setattr(Session, "_open_file", open_slowly)
    model, optimizer = small.make()
    thread = threading.Thread(target=call_twice)
    with stepprof.profile(out=tmp_path, quiet=True) as prof:
        thread.start()
        model(torch.ones(16))
        thread.join()
        for _ in range(10):
            small.train(model, optimizer)
    assert not capsys.readouterr().err
    assert prof.report().steps.count == 10
