"""Load the NVIDIA libraries without which OneFlow 0.9 does not import, even on a CPU.

pip puts them where the dynamic linker does not look. This file needs only the standard library,
so that it can be run by path in an interpreter that has no stepprof.
"""

import contextlib
import ctypes
import sys
from pathlib import Path

# In dependency order.
_LIBRARIES = (
    "cudnn/lib/libcudnn_ops_infer.so.8",
    "cudnn/lib/libcudnn_ops_train.so.8",
    "cudnn/lib/libcudnn_cnn_infer.so.8",
    "cudnn/lib/libcudnn_cnn_train.so.8",
)


def preload() -> None:
    """Call this before `import oneflow`. It does nothing where pip did not install cuDNN 8."""
    for library in _LIBRARIES:
        paths = (Path(folder, "nvidia", library) for folder in sys.path)
        if path := next(filter(Path.is_file, paths), None):
            # If it cannot be loaded, OneFlow's own import error says what is missing.
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
