"""Runs when an environment's Python starts.

New bytecode goes to the home's `bytecode` folder, under the package that its source comes from, so
that it outlives this environment. And `sys.executable` becomes the project's stable interpreter,
so that a kernel or tool that notes it down follows the lock.
"""

import os
import sys

store = "@STORE@/"
prefix = store + "@PREFIX@/"
site_packages = prefix + "@SITE_PACKAGES@/"
pairs = "@OWNERS@"
owners = dict(pair.split("/") for pair in pairs.split())
external = sys.modules["_frozen_importlib_external"]
locate = external.cache_from_source


def cache_from_source(path: str, *args: object, **options: object) -> str:
    usual: str = locate(path, *args, **options)
    inside = os.path.normpath(usual)
    if not inside.startswith(store) or os.path.exists(usual):
        return usual
    package, _, rest = inside[len(store) :].partition("/")
    if inside.startswith(site_packages):
        top = os.path.normpath(path)[len(site_packages) :].split("/")[0]
        package = owners.get(top, package)
    return os.path.join(os.path.dirname(store.rstrip("/")), "bytecode", package, rest)


vars(external)["cache_from_source"] = cache_from_source

stable = os.environ.get("MLSTORE_PYTHON", "")
if (
    stable
    and sys.executable.startswith(prefix)
    and os.path.realpath(os.path.join(os.path.dirname(stable), "../lib")) == prefix + "lib"
):
    sys.executable = stable
