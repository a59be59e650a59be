"""Keeps the standard modules that stepprof needs apart from the program's own of the same name.

A project may have its own `resource.py` or `random.py`. We must not get that one, and the program
must not get the standard one merely because we imported it first.

This file runs before any of that is arranged, so it imports only what every interpreter has
loaded by then.
"""

import builtins
import os
import sys
from _frozen_importlib import BuiltinImporter, FrozenImporter, ModuleSpec
from _frozen_importlib_external import PathFinder
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import ModuleType
    from typing import Any

    Family = dict[str, ModuleType]  # A top-level module and its submodules, by name.


def _find_standard_path() -> list[str]:
    library = os.path.dirname(os.path.abspath(os.__file__))
    names = ("lib-dynload", "DLLs", "python{}{}.zip".format(*sys.version_info))
    return [library, *(os.path.abspath(p) for p in sys.path if os.path.basename(p) in names)]


_STANDARD_PATH = _find_standard_path()
# Before Python 3.12, `copy` and `pickle` try to import Jython's `org`.
_EXTRA_NAMES = ("org",)


class StandardImports:
    """Inside this block, a standard name means the standard module, whatever is on the path.

    Afterwards the names are the program's again. Meanwhile its other threads would miss its own
    modules of such names, so where any are running, `names` says which of those we must hide.
    """

    def __init__(self, names: "Iterable[str] | None" = None) -> None:
        self._names = sys.stdlib_module_names if names is None else names

    def __enter__(self) -> None:
        self._thread = get_ident()
        self._hidden = _take_out(n for n in self._names if _is_namesake(sys.modules.get(n)))
        self._imported: set[str] = set()
        # A new list, because another thread may be walking through the old one.
        self._finders, sys.meta_path = sys.meta_path, [self, *sys.meta_path]

    def __exit__(self, *exception: object) -> None:
        self._finders[:] = [finder for finder in sys.meta_path if finder is not self]
        sys.meta_path = self._finders
        _shelf.put(_take_out(name for name in self._imported if self._must_give_way(name)))
        for family in self._hidden.values():
            sys.modules.update(family)

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> ModuleSpec | None:
        is_standard_name = name in sys.stdlib_module_names or name in _EXTRA_NAMES
        if not is_standard_name or get_ident() != self._thread:
            return None
        spec = BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)
        if spec is not None:  # These come before the path, so they have no namesakes.
            return spec
        spec = PathFinder.find_spec(name, _STANDARD_PATH)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        self._imported.add(name)
        return _shelf.offer(spec)

    def _must_give_way(self, name: str) -> bool:
        spec = PathFinder.find_spec(name)
        return name in self._hidden or (spec is not None and not _is_standard(spec.origin))


class StartUpImports(StandardImports):
    """The same before the program's first line, when nobody knows what its path will hold.

    So every module imported inside the block gives way, and returns when the program asks for it.
    """

    def __enter__(self) -> None:
        super().__enter__()
        self._import = builtins.__import__
        vars(builtins)["__import__"] = self._import_and_note

    def __exit__(self, *exception: object) -> None:
        vars(builtins)["__import__"] = self._import
        super().__exit__()

    def _must_give_way(self, name: str) -> bool:
        return True

    def _import_and_note(
        self,
        name: str,
        globals: "Any" = None,
        locals: "Any" = None,
        fromlist: "Any" = (),
        level: int = 0,
    ) -> "ModuleType":
        module = self._import(name, globals, locals, fromlist, level)
        if globals and not level:
            importer = _top_level(globals.get("__name__", ""))
            _shelf.needs.setdefault(importer, []).append(_top_level(name))
        return module


class _Shelf:
    """Holds standard modules outside `sys.modules`, and hands the same objects back on import.

    A second copy would not do: `threading` and `warnings` hold state for the whole process.
    """

    def __init__(self) -> None:
        self.families: dict[str, Family] = {}
        self.needs: dict[str, list[str]] = {}  # What each module imported while it first ran.

    def put(self, families: "dict[str, Family]") -> None:
        self.families.update(families)
        if self.families and self not in sys.meta_path:
            # Other finders keep their turn. Only the path would load a second copy.
            place = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0
            sys.meta_path.insert(place, self)

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name in self.families else None
        return spec and self.offer(spec)

    def offer(self, spec: ModuleSpec) -> ModuleSpec:
        family = self.families.get(spec.name)
        if family is not None and _is_standard(spec.origin):
            spec.loader = _ReturningLoader(spec, family)  # type: ignore[assignment]
        return spec


class _ReturningLoader:
    """Loads a module from the shelf without running it again."""

    def __init__(self, spec: ModuleSpec, family: "Family") -> None:
        self._name, self._loader, self._family = spec.name, spec.loader, family
        self._first_spec = family[spec.name].__spec__

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)  # `python -m` asks for the module's code.

    def create_module(self, spec: ModuleSpec) -> "ModuleType":
        return self._family[self._name]

    def exec_module(self, module: "ModuleType") -> None:
        module.__spec__ = self._first_spec
        sys.modules.update(self._family)
        # A first import would have brought these in, and code looks for them in `sys.modules`.
        for name in _shelf.needs.get(self._name, ()):
            if name in _shelf.families and name not in sys.modules:
                __import__(name)
        _shelf.families.pop(self._name, None)


_shelf = _Shelf()


def _top_level(name: str) -> str:
    return name.partition(".")[0]


def _is_standard(file: str | None) -> bool:
    if file is None:
        return False
    folder, name = os.path.split(os.path.abspath(file))
    return (os.path.dirname(folder) if name.startswith("__init__.") else folder) in _STANDARD_PATH


def _is_namesake(module: object) -> bool:
    spec = getattr(module, "__spec__", None)
    return isinstance(spec, ModuleSpec) and spec.has_location and not _is_standard(spec.origin)


def _take_out(names: "Iterable[str]") -> "dict[str, Family]":
    families: dict[str, Family] = {name: {} for name in names if name in sys.modules}
    for name in list(sys.modules):
        if _top_level(name) in families:
            families[_top_level(name)][name] = sys.modules.pop(name)
    return families
