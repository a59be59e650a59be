"""The facts about a program's set-up that advice depends on."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, random_split

import stepprof
from stepprof.capture.core.events import Events
from stepprof.capture.instruments.settings import Settings
from stepprof.capture.spans.loader_setup import describe_setup

TABLE = TensorDataset(torch.ones(8, 2))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(8))


class Decoded(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] * 2


@pytest.mark.parametrize(
    ("dataset", "kind"),
    [
        (TABLE, "tensors"),
        (random_split(TABLE, [4, 4])[0], "tensors"),
        (Decoded(torch.ones(8, 2)), "indexed"),
        (list(range(8)), "indexed"),
        (Stream(), "stream"),
    ],
)
def test_the_kind_of_data_set_is_known_from_a_loader_or_its_iterator(dataset, kind):
    loader = DataLoader(dataset, 2)
    assert describe_setup(loader)["dataset"] == kind
    assert describe_setup(iter(loader)) == describe_setup(loader)


def test_a_loaders_arguments_are_described():
    options = {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 5}
    assert describe_setup(DataLoader(TABLE, 2, shuffle=True, collate_fn=list, **options)) == {
        "is_persistent": True,
        "pins_memory": False,
        "prefetch_factor": 5,
        "dataset": "tensors",
        "has_own_collate": True,
        "shuffles": True,
        "is_in_daemon": False,
    }


@pytest.mark.parametrize(
    ("make", "is_sparse", "can_fuse"),
    [
        (torch.optim.AdamW, False, True),
        (lambda parameters: torch.optim.AdamW(parameters, fused=True), False, False),
        (torch.optim.RMSprop, False, False),
        (torch.optim.SGD, True, False),
    ],
)
def test_an_optimizer_can_be_fused_only_if_it_is_not_and_would_not_raise(make, is_sparse, can_fuse):
    facts, events = {}, Events()
    Settings(SimpleNamespace(events=events, journal=SimpleNamespace(facts=facts.update)))
    layer = torch.nn.Embedding(4, 4, sparse=is_sparse)
    layer(torch.tensor([0])).sum().backward()
    events.updated[0](make(layer.parameters()))
    assert facts["optimizer_can_fuse"] is can_fuse


@pytest.mark.parametrize(("is_enabled", "factor"), [(True, 1), (True, float("inf")), (False, 1)])
def test_an_optimizer_is_seen_behind_a_scaler_even_if_it_is_skipped(tmp_path, is_enabled, factor):
    model, scaler = torch.nn.Linear(4, 4), torch.amp.GradScaler("cpu", enabled=is_enabled)
    optimizer = torch.optim.AdamW(model.parameters(), fused=False)
    with stepprof.profile(tmp_path, quiet=True):
        for _ in range(20):
            scaler.scale(factor * model(torch.ones(2, 4)).mean()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    timeline = stepprof.analyze(tmp_path).timeline
    assert timeline.settings["optimizer_can_fuse"] is True
    assert "subnormal_share" in timeline.counters
