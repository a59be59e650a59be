"""Turns what a section holds into the dicts, lists and numbers of JSON."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from stepprof.analysis.findings.finding import site_dict
from stepprof.recording.frames import Frame


def as_json(value: Any) -> Any:
    """A dataclass or a named tuple becomes a dict of its fields, unless it has a `to_dict`."""
    if isinstance(value, Frame):
        return site_dict(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return {each.name: as_json(getattr(value, each.name)) for each in fields(value)}
    if hasattr(value, "_asdict"):
        return as_json(value._asdict())
    if isinstance(value, Mapping):
        return {key: as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    return value
