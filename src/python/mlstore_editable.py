"""Finds the modules that the build of an editable package has made."""

import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder

# Every start of Python would pay for a real import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def read(folder: str, name: str) -> "bytes | None":
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except OSError:
        return None


def find_built(name: str) -> "ModuleSpec | None":
    folder = os.path.join("@BUILT@", *name.split(".")[:-1])
    return PathFinder.find_spec(name, [folder]) if os.path.isdir(folder) else None


class BuiltModules:
    """For a folder that cannot take links to them."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return find_built(name) if path else None


class CompiledModules:
    """These come first, so that no old build among the sources runs in their place."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        spec = find_built(name)
        if not spec or not isinstance(spec.loader, ExtensionFileLoader):
            return None
        built = os.path.dirname(spec.loader.path)
        if spec.submodule_search_locations is not None:
            return None
        # One that is compiled from Python serves only until that is edited.
        source = name.rpartition(".")[2] + ".py"
        compiled_from = read(built, source)
        for folder in path or sys.path:
            if compiled_from is not None and read(folder, source) not in (None, compiled_from):
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, os.path.join(folder, source))
        return spec


sys.meta_path.insert(0, CompiledModules)
sys.meta_path.append(BuiltModules)
