"""The page's data as compressed base64, which no name inside it can break out of.

Unpacked, it is one line of JSON and then the bytes of its arrays. assets/page.js reads it.
"""

import base64
import json
import zlib
from typing import Any

import numpy as np

from stepprof.recording.model import Rows

DROPPED_BITS = 13  # of a float32's 23, which leaves three and a half digits


def pack(data: dict[str, Any]) -> str:
    arrays = bytearray()

    def add_array(values: Rows) -> dict[str, Any]:
        whole = values.dtype.kind != "f"
        numbers = np.diff(values, prepend=0).astype("<f8") if whole else _round(values)
        entry = {"$array": "differences" if whole else "floats", "at": len(arrays)}
        # The first bytes of all numbers, then their second bytes: this compresses far better.
        arrays.extend(numbers.view(np.uint8).reshape(-1, numbers.itemsize).T.tobytes())
        return {**entry, "length": len(values)}

    index = json.dumps(data, default=add_array, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(index.encode() + b"\n" + arrays, 5)).decode()


def _round(values: Rows) -> Rows:
    bits = values.astype("<f4").view("<u4") + np.uint32(1 << DROPPED_BITS - 1)
    return np.asarray(bits >> np.uint32(DROPPED_BITS) << np.uint32(DROPPED_BITS))
