"""The `sitecustomize` of a cross build.

Every Python says where the target's headers are. The one that runs the back end also takes itself
for the target's machine, since a `setup.py` chooses its flags by that. Tools such as Meson must not.
"""

import builtins
import importlib
import json
import os
import platform
import sys
import sysconfig

FACTS = json.loads(os.environ["MLSTORE_TARGET_FACTS"])
# These choose their code for the system as they load.
LOADED_FIRST = ["asyncio", "ctypes.util", "multiprocessing", "shutil", "urllib.request", "uuid"]
OWN_PATHS = sysconfig.get_paths


def get_paths(*arguments: object, **named: object) -> "dict[str, str]":
    paths = OWN_PATHS(*arguments, **named)  # type: ignore[arg-type]
    return {**paths, "include": FACTS["include"], "platinclude": FACTS["include"]}


def swap(changes: "list[tuple[object, str, object]]") -> "list[tuple[object, str, object]]":
    """Sets these attributes, and gives the changes that undo it."""
    undoing = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    for owner, name, value in changes:
        setattr(owner, name, value)
    return undoing


def become_target() -> None:
    for name in LOADED_FIRST:
        importlib.import_module(name)
    macos, machine = FACTS["macos"], FACTS["machine"]
    system, release = ("Darwin", "21.0.0") if macos else ("Linux", "4.18.0")
    own_import = builtins.__import__

    def import_module(name: str, *arguments: object, **named: object) -> object:
        # This machine's build of a compiled package loads only if it knows where it is.
        top = name.partition(".")[0]
        if top in FACTS["compiled"] and top not in sys.modules:
            pretending = swap(real)
            try:
                own_import(top)
            finally:
                swap(pretending)
        return own_import(name, *arguments, **named)  # type: ignore[arg-type]

    changes: list[tuple[object, str, object]] = [
        (os, "uname", lambda: os.uname_result((system, "localhost", release, "", machine))),
        (platform, "_uname_cache", None),
        (builtins, "__import__", import_module),
    ]
    if macos:
        changes.append((platform, "mac_ver", lambda: (macos, ("", "", ""), machine)))
        changes.append((sys, "platform", "darwin"))
    real = swap(changes)


vars(sysconfig)["get_paths"] = get_paths
if sys.argv[0].endswith("_in_process.py"):
    become_target()
