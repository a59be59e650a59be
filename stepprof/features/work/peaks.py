"""What common cards can do at best: dense peaks, without sparsity, summing in float32."""

import re
from typing import NamedTuple

TERA = 1e12


class Card(NamedTuple):
    """Its figures are in TFLOP/s. None means that it has no units for that type."""

    name: str
    pattern: str  # It is looked for as whole words in the driver's name, in lower case.
    float32: float
    tf32: float | None
    float16: float | None
    bfloat16: float | None
    float8: float | None = None

    def peak(self, dtype: str) -> float | None:
        """In FLOP/s."""
        name = "float8" if dtype.startswith("float8") else dtype
        tera: float | None = getattr(self, name) if name in self._fields[2:] else None
        return tera and tera * TERA


# The first that fits counts. A GeForce card is half as quick as its headline figure when it sums
# in float32, as PyTorch has it do. An MI250 is two devices, so its row is for one half.
CARDS = (
    Card("GB200", "gb200", 80, 1250, 2500, 2500, 5000),
    Card("B200", "b200", 75, 1125, 2250, 2250, 4500),
    Card("H200 NVL", "h200 nvl", 60, 417.5, 835.5, 835.5, 1670.5),
    Card("H200", "h200", 67, 494.7, 989.4, 989.4, 1978.9),
    Card("GH200", "gh200", 67, 494.7, 989.4, 989.4, 1978.9),
    Card("H100 NVL", "h100 nvl", 60, 417.5, 835.5, 835.5, 1670.5),
    Card("H100 PCIe", "h100 pcie", 51.2, 378, 756, 756, 1513),
    Card("H100", "h100", 67, 494.7, 989.4, 989.4, 1978.9),
    Card("H800 PCIe", "h800 pcie", 51.2, 378, 756, 756, 1513),
    Card("H800", "h800", 67, 494.7, 989.4, 989.4, 1978.9),
    Card("H20", "h20", 44, 74, 148, 148, 296),
    Card("A100", "a100", 19.5, 156, 312, 312),
    Card("A800", "a800", 19.5, 156, 312, 312),
    Card("A40", "a40", 37.4, 74.8, 149.7, 149.7),
    Card("A30", "a30", 10.3, 82, 165, 165),
    Card("A10G", "a10g", 35, 35, 70, 70),
    Card("A10", "a10", 31.2, 62.5, 125, 125),
    Card("L40S", "l40s", 91.6, 183, 362, 362, 733),
    Card("L40", "l40", 90.5, 90.5, 181, 181, 362),
    Card("L20", "l20", 59.8, 59.8, 119.5, 119.5, 239),
    Card("L4", "l4", 30.3, 60, 121, 121, 242),
    Card("RTX 6000 Ada", "rtx 6000 ada", 91.1, 182.1, 364.2, 364.2, 728.5),
    Card("RTX A6000", "rtx a6000", 38.7, 77.4, 154.8, 154.8),
    Card("RTX A5000", "rtx a5000", 27.8, 55.6, 111.1, 111.1),
    Card("RTX 5090", "rtx 5090", 104.8, 104.8, 209.5, 209.5, 419),
    Card("RTX 4090", "rtx 4090", 82.6, 82.6, 165.2, 165.2, 330.3),
    Card("RTX 4080", "rtx 4080", 48.7, 48.7, 97.5, 97.5, 194.9),
    Card("RTX 3090 Ti", "rtx 3090 ti", 40, 40, 80, 80),
    Card("RTX 3090", "rtx 3090", 35.6, 35.6, 71, 71),
    Card("RTX 3080", "rtx 3080", 29.8, 29.8, 59.5, 59.5),
    Card("T4", "t4", 8.1, None, 65, None),
    Card("V100S", "v100s", 16.4, None, 130, None),
    Card("V100 PCIe", "v100 pcie", 14, None, 112, None),
    Card("V100", "v100", 15.7, None, 125, None),
    Card("P100 PCIe", "p100 pcie", 9.3, None, 18.7, None),
    Card("MI355X", "mi355x", 157.3, None, 2516.6, 2516.6, 5033.2),
    Card("MI325X", "mi325x", 163.4, 653.7, 1307.4, 1307.4, 2614.9),
    Card("MI300X", "mi300x", 163.4, 653.7, 1307.4, 1307.4, 2614.9),
    Card("MI300A", "mi300a", 122.6, 490.3, 980.6, 980.6, 1961.2),
    Card("MI250X", "mi250x", 47.9, None, 191.5, 191.5),
    Card("MI250", "mi250", 45.3, None, 181, 181),
    Card("MI210", "mi210", 45.3, None, 181, 181),
    Card("MI100", "mi100", 46.1, None, 184.6, 92.3),
)
# These words name a part of a card, or another card than the one whose name they follow.
_VARIANTS = frozenset(["mig", "laptop", "mobile", "max", "ti", "super", "d"])
_VIRTUAL_SLICE = re.compile(r"\b\d+[abcq]$")  # As in `GRID A100-10C` and `NVIDIA A10-4Q`.


def find_card(device: str | None) -> Card | None:
    """`device` is the driver's name for it. With several cards, the name must not mix kinds."""
    words = re.findall(r"[a-z\d]+", (device or "").lower())
    text = " ".join(words)
    card = next((each for each in CARDS if f" {each.pattern} " in f" {text} "), None)
    if card is None or _VIRTUAL_SLICE.search(text):
        return None
    return None if _VARIANTS.intersection(words).difference(card.pattern.split()) else card
