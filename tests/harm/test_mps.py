"""On MPS, reading an event's time waits for the whole device."""

from unittest.mock import Mock

import pytest

torch = pytest.importorskip("torch")


def test_no_event_is_made_and_the_check_is_skipped(monkeypatch):
    from stepprof.capture.pytorch.devices.device import TorchDevice
    from stepprof.capture.pytorch.devices.driver_access import DriverAccess

    monkeypatch.setattr(torch, "Event", Mock())
    monkeypatch.setattr(torch, "accelerator", Mock(), raising=False)
    journal = Mock()
    device = TorchDevice("mps", 0, journal, DriverAccess(journal))
    assert device.record(None) is None
    assert not torch.Event.called
    assert journal.skip.call_args.args[0] == "device time"
