"""Finds the modules of an editable package that its build has made, and its folder lacks."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class BuiltModules:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        folder = os.path.join("@BUILT@", *name.split(".")[:-1])
        return PathFinder.find_spec(name, [folder]) if os.path.isdir(folder) else None


sys.meta_path.append(BuiltModules)
