"""A worker's script: it makes stepprof importable without the packages installed beside it."""

import importlib.util
import sys
from pathlib import Path


def import_stepprof(folder: Path) -> None:
    spec = importlib.util.spec_from_file_location("stepprof", folder / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["stepprof"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != here]
    import_stepprof(here.parents[1])
    from stepprof.bench.worker.serve import serve

    serve(sys.argv[1], int(sys.argv[2]))
