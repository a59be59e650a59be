"""Operator and model benchmarks across frameworks. These names are for writing case files."""

from stepprof.bench.cases import DEVICE, case, module, tensor

__all__ = ["DEVICE", "case", "module", "tensor"]
