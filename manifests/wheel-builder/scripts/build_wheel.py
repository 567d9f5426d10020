"""Builds the wheel of the package in the current folder, and unpacks it in `$out/wheel`.

The back ends keep their work in `$HOME`, so that a build in a kept folder does the least.
"""

import hashlib
import json
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import build
from cross import Target

HOME = Path(os.environ["HOME"])
TOP = os.environ["MLSTORE_BUILD_TOP"]
# Debug data would name the build folder. Most sdists know only compilers that merely warned of
# the rest.
C_FLAGS = (
    "-O2 -g0 -Wno-unknown-warning-option"
    " -Wno-error=incompatible-function-pointer-types -Wno-error=int-conversion"
)


def put_first(name: str, flags: str) -> None:
    os.environ[name] = f"{flags} {os.environ.get(name, '')}".strip()


def set_tools() -> None:
    is_for_mac = "MACOSX_DEPLOYMENT_TARGET" in os.environ
    jobs = os.environ["jobs"]
    # Python remembers the compiler that it was built with, and flags that only that one takes.
    shared = "-bundle -undefined dynamic_lookup" if is_for_mac else "-shared"
    defaults = {
        "LDSHARED": f"cc {shared}",
        "LDCXXSHARED": f"c++ {shared}",
        "MAKEFLAGS": f"-j{jobs}",
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "SKBUILD_BUILD_DIR": str(HOME / "build"),
        "CARGO_TARGET_DIR": str(HOME / "target"),
    }
    # Debug data then names each source from the top of the user's folder. Clang reads this.
    maps = [f"+-fdebug-prefix-map={top}=." for top in [f"{TOP}/source", "../../source"]]
    defaults["CCC_OVERRIDE_OPTIONS"] = " ".join(["#", *maps])
    if is_for_mac:
        defaults["ARCHFLAGS"] = "-arch arm64"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    put_first("CFLAGS", C_FLAGS)


def offer_crates(fetched: Path) -> None:
    """Cargo takes crates from a folder in which each lies unpacked, with its checksum."""
    crates = HOME / "crates"
    crates.mkdir(exist_ok=True)
    for crate in fetched.glob("*.crate"):
        checksum = crates / crate.stem / ".cargo-checksum.json"
        if not checksum.exists():
            with tarfile.open(crate) as archive:
                archive.extractall(crates)
            digest = hashlib.sha256(crate.read_bytes()).hexdigest()
            checksum.write_text(json.dumps({"files": {}, "package": digest}))
    (HOME / ".cargo").mkdir(exist_ok=True)
    (HOME / ".cargo/config.toml").write_text(
        'source.crates-io.replace-with = "fetched"\n'
        f"source.fetched.directory = {json.dumps(str(crates))}\n"
        "net.offline = true\n"
    )
    store = os.environ["MLSTORE_BUILD_STORE"]
    maps = f"--remap-path-prefix={TOP}=/build --remap-path-prefix={store}=/store"
    put_first("RUSTFLAGS", f"--cap-lints=warn {maps}")


def config_settings(is_cross: bool) -> "dict[str, str | list[str]]":
    settings: dict[str, str | list[str]] = json.loads(
        os.environ.get("MLSTORE_CONFIG_SETTINGS", "{}")
    )
    pyproject = Path("pyproject.toml")
    if pyproject.exists() and b"mesonpy" in pyproject.read_bytes():
        settings.setdefault("build-dir", str(HOME / "build"))
        own = settings.get("setup-args", [])
        crossing = [f"--cross-file={os.environ['MLSTORE_MESON_CROSS_FILE']}"] if is_cross else []
        settings["setup-args"] = crossing + ([own] if isinstance(own, str) else own)
    return settings


def unpack(file: str, folder: Path) -> None:
    with zipfile.ZipFile(file) as wheel:
        for entry in wheel.infolist():
            path = wheel.extract(entry, folder)
            if entry.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def write_record(folder: Path) -> None:
    """With no hashes, since the fix-up goes on to change files."""
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    for metadata in folder.glob("*.dist-info"):
        (metadata / "RECORD").write_text("".join(f"{name},,\n" for name in names), "utf-8")


def main() -> None:
    target = Target.of_build()
    set_tools()
    if "fetched" in os.environ:
        offer_crates(Path(os.environ["fetched"]))
    if target:
        target.enter(HOME / "target-python")
    wheels = Path(os.environ["TMPDIR"], "wheel")
    shutil.rmtree(wheels, ignore_errors=True)
    try:
        settings = config_settings(bool(target) and "MLSTORE_MESON_CROSS_FILE" in os.environ)
        file = build.ProjectBuilder(".").build("wheel", wheels, settings)
    except (build.BuildException, build.BuildBackendException) as error:
        sys.exit(str(error))
    folder = Path(os.environ["out"], "wheel")
    unpack(file, folder)
    if target:
        target.rename(folder)
    write_record(folder)


if __name__ == "__main__":
    main()
