"""Runs when an environment's Python starts.

A wheel's modules are loaded from its precompiled bytecode, if a cache has brought that. Any new
bytecode goes to the home's `bytecode` folder, under the package that its source comes from, so that
it outlives this environment. And `sys.executable` becomes the project's stable interpreter, so that
a kernel or tool that notes it down follows the lock.
"""

import _imp
import marshal
import os
import sys

store = "@STORE@/"
prefix = store + "@PREFIX@/"
site_packages = prefix + "@SITE_PACKAGES@/"
home = os.path.dirname(store.rstrip("/"))
pairs = "@OWNERS@"
owners = dict(pair.split("/") for pair in pairs.split())
pairs = "@PRECOMPILED@"
precompiled_keys = dict(pair.split("/") for pair in pairs.split())
indexes: "dict[str, tuple[str, int, dict[str, tuple[int, int]]]]" = {}
external = sys.modules["_frozen_importlib_external"]
locate = external.cache_from_source
get_code_as_usual = external.SourceFileLoader.get_code


def cache_from_source(path: str, *args: object, **options: object) -> str:
    usual: str = locate(path, *args, **options)
    inside = os.path.normpath(usual)
    if not inside.startswith(store) or os.path.exists(usual):
        return usual
    package, _, rest = inside[len(store) :].partition("/")
    if inside.startswith(site_packages):
        top = os.path.normpath(path)[len(site_packages) :].split("/")[0]
        package = owners.get(top, package)
    return os.path.join(home, "bytecode", package, rest)


def read_precompiled(inner: str) -> object:
    key = precompiled_keys[owners[inner.partition("/")[0]]]
    if key not in indexes:
        path = f"{store}{key[:32]}-@PRECOMPILED_FILE@"
        indexes[key] = (path, 0, {})
        os.stat(f"{home}/records/{key}")  # Without its record, a package may be half-made.
        with open(path, "rb") as file:
            if file.read(4) == external.MAGIC_NUMBER:
                head = file.read(int.from_bytes(file.read(4), "little"))
                indexes[key] = (path, file.tell(), marshal.loads(head))
    path, start, index = indexes[key]
    offset, length = index[inner]
    with open(path, "rb", buffering=0) as raw:
        raw.seek(start + offset)
        return marshal.loads(raw.read(length))


def get_code(loader: object, name: str) -> object:
    path = getattr(loader, "path", None)
    # A subclass may change the code that it compiles, as type checkers' import hooks do.
    is_plain = type(loader) is external.SourceFileLoader and not sys.flags.optimize
    if is_plain and isinstance(path, str) and path.startswith(site_packages):
        try:
            code = read_precompiled(path[len(site_packages) :])
            vars(_imp)["_fix_co_filename"](code, path)
            return code
        except (KeyError, OSError, EOFError, ValueError, TypeError):
            pass  # There is no bytecode, or it is damaged.
    return get_code_as_usual(loader, name)


vars(external)["cache_from_source"] = cache_from_source
if precompiled_keys:
    external.SourceFileLoader.get_code = get_code

stable = os.environ.get("MLSTORE_PYTHON", "")
if (
    stable
    and sys.executable.startswith(prefix)
    and os.path.realpath(os.path.join(os.path.dirname(stable), "../lib")) == prefix + "lib"
):
    server = os.environ.get("JPY_PARENT_PID", "")
    os.environ["MLSTORE_RUNNING_PYTHON"] = f"{server}:{sys.executable}"
    sys.executable = stable
