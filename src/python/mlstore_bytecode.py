"""Keeps new bytecode for files in the store in the home's `bytecode` folder.

Root could write it into the read-only prefix, and nobody else could write it at all.
"""

import os
import sys

store = "@STORE@/"
shelf = os.path.join(os.path.dirname(store.rstrip("/")), "bytecode")
external = sys.modules["_frozen_importlib_external"]
locate = external.cache_from_source


def cache_from_source(path: str, *args: object, **options: object) -> str:
    usual: str = locate(path, *args, **options)
    inside = os.path.normpath(usual)
    if not inside.startswith(store) or os.path.exists(usual):
        return usual
    package = store + inside[len(store) :].split("/")[0]
    if os.stat(package).st_mode & 0o200:
        return usual  # A build is filling it.
    return os.path.join(shelf, inside[len(store) :])


vars(external)["cache_from_source"] = cache_from_source
