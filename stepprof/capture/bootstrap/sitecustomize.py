"""Starts recording in each Python process under `stepprof run`, which puts this on PYTHONPATH.

It runs in any interpreter that the command starts, whether or not stepprof is installed there.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run_shadowed_sitecustomize() -> None:
    import importlib.util
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start_recording() -> None:
    import importlib.util

    if "stepprof" not in sys.modules:
        # By path: putting its folder on sys.path would expose another environment's packages.
        package = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
        spec = importlib.util.spec_from_file_location("stepprof", package)
        assert spec is not None and spec.loader is not None
        module = sys.modules["stepprof"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)

    from stepprof.capture.options import OPTIONS_VARIABLE, Options
    from stepprof.capture.session import Session

    if OPTIONS_VARIABLE in os.environ:
        Session(Options.decode(os.environ[OPTIONS_VARIABLE]), whole_process=True).start()


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    try:
        _run_shadowed_sitecustomize()
    finally:
        try:
            if sys.version_info >= (3, 10):  # noqa: UP036 - the command may run an older Python too
                _start_recording()
        except Exception as error:
            sys.stderr.write("stepprof: not recording, training goes on (" + repr(error) + ")\n")
