"""Acts when a module is imported, for modules that are too slow to import just in case."""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any

from .patching import Patches


def when_imported(patches: Patches, name: str, act: Callable[[], None]) -> None:
    class Loader(importlib.machinery.SourceFileLoader):
        def exec_module(self, module: Any) -> None:
            super().exec_module(module)
            act()

    class Finder:
        def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
            spec = importlib.machinery.PathFinder.find_spec(fullname, path) if fullname == name else None
            if spec is not None and spec.origin is not None:
                spec.loader = Loader(fullname, spec.origin)
            return spec

    if name in sys.modules:
        act()
    else:
        sys.meta_path.insert(0, finder := Finder())
        patches.callback(sys.meta_path.remove, finder)
