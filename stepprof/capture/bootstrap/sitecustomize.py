"""Starts recording in each Python process under `stepprof run`, which puts this on PYTHONPATH.

It runs in any interpreter that the command starts, whether or not stepprof is installed there.
Its own imports are modules that are loaded already, so that none can be the program's.
"""

import os
import sys
from _frozen_importlib import ModuleSpec, module_from_spec
from _frozen_importlib_external import PathFinder, spec_from_file_location

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


def _load(spec: "ModuleSpec | None") -> None:
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)


def _load_by_path(name: str, folder: str, file: str) -> None:
    """Putting our folder on sys.path would expose another environment's packages."""
    if name not in sys.modules:
        _load(spec_from_file_location(name, os.path.join(folder, file)))


def _start_recording() -> None:
    isolation = "stepprof.capture.patching.standard_imports"
    _load_by_path(isolation, _PACKAGE, "capture/patching/standard_imports.py")
    with sys.modules[isolation].StartUpImports():
        _load_by_path("stepprof", _PACKAGE, "__init__.py")
        from stepprof.stderr import say

        try:
            _start_session()
        except Exception as error:
            say("stepprof: not recording, training goes on (" + repr(error) + ")")


def _start_session() -> None:
    from stepprof.capture.options import OPTIONS_VARIABLE, Options
    from stepprof.capture.session import Session
    from stepprof.recording.folders import NOT_LOADED_MARK, clear_mark

    if OPTIONS_VARIABLE in os.environ:
        options = Options.decode(os.environ[OPTIONS_VARIABLE])
        if options.run_folder is not None:
            clear_mark(options.run_folder, NOT_LOADED_MARK)
        Session(options, whole_process=True).start()


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    _shadowed = PathFinder.find_spec("sitecustomize")
    try:
        if _shadowed is not None and _shadowed.loader is not None:
            _load(_shadowed)
    finally:
        if sys.version_info >= (3, 10):  # noqa: UP036 - the command may run an older Python too
            _start_recording()
    if _shadowed is None:
        # Python expects this error where there is no such module, and leaves the name free.
        raise ModuleNotFoundError("No module named 'sitecustomize'", name="sitecustomize")
