"""Makes this machine's Python build as another platform's would, which cannot run here."""

import importlib.machinery
import json
import os
import re
import runpy
import shutil
import sysconfig
from pathlib import Path

# The files of a wheel that are compiled or linked against, and that Python does not load.
DEVELOPMENT_FILES = (".h", ".hpp", ".a", ".pc", ".cmake", ".dylib")


class Target:
    """The Python that the wheel is for."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.data = min(prefix.glob("lib/python3*/_sysconfigdata__*.py"))
        self.variables = runpy.run_path(str(self.data))["build_time_vars"]
        self.include = str(prefix / "include" / f"python{self.variables['VERSION']}")
        self.is_mac = self.variables["MACHDEP"] == "darwin"
        self.macos = os.environ.get("MACOSX_DEPLOYMENT_TARGET", "")
        processor = self.variables["HOST_GNU_TYPE"].split("-")[0]
        self.machine = "arm64" if self.is_mac and processor != "x86_64" else processor
        # A wheel's name tells macOS apart only by its major version.
        system = f"macosx-{self.macos.split('.')[0]}.0" if self.is_mac else "linux"
        self.platform = f"{system}-{self.machine}"

    @classmethod
    def of_build(cls) -> "Target | None":
        prefix = os.environ.get("MLSTORE_TARGET_PYTHON")
        return cls(Path(prefix)) if prefix else None

    def enter(self, folder: Path) -> None:
        """Has every Python that starts from now on describe the target."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        tools = {"CC": "cc", "CXX": "c++", "AR": "ar", "CFLAGS": "-O2 -DNDEBUG -fwrapv"}
        variables = {**self.variables, **tools, "LDFLAGS": "", "CPPFLAGS": ""}
        variables.update(INCLUDEPY=self.include, MACOSX_DEPLOYMENT_TARGET=self.macos)
        (folder / self.data.name).write_text(f"build_time_vars = {variables!r}\n", "utf-8")
        shutil.copyfile(Path(__file__).with_name("pretend.py"), folder / "sitecustomize.py")
        packages = self.overlay(folder.with_name("target-packages"))
        merged = [top for place in packages for top in Path(place).iterdir()]
        compiled = [top.name for top in merged if not top.is_symlink()]
        facts = {name: getattr(self, name) for name in ["include", "machine", "macos"]}
        facts["compiled"] = compiled
        os.environ.update(
            MLSTORE_TARGET_FACTS=json.dumps(facts),
            PYTHONPATH=os.pathsep.join([str(folder), *packages]),
            _PYTHON_HOST_PLATFORM=self.platform,
            _PYTHON_SYSCONFIGDATA_NAME=self.data.stem,
            SETUPTOOLS_EXT_SUFFIX=self.variables["EXT_SUFFIX"],
            PYO3_CROSS_LIB_DIR=str(folder),
        )
        # The target's `pyconfig.h` must be found before this Python's.
        for name in ["CFLAGS", "CXXFLAGS"]:
            flags = os.environ.get(name, variables["CFLAGS"])
            os.environ[name] = f"-I{self.include} {flags}"
        # In a cross build, CMake looks for packages only below these.
        roots = [*packages, sysconfig.get_path("purelib"), str(self.prefix)]
        roots += filter(None, [os.environ.get("CMAKE_PREFIX_PATH")])
        os.environ["CMAKE_PREFIX_PATH"] = os.pathsep.join(roots)

    def overlay(self, folder: Path) -> "list[str]":
        """Shows the build's packages in `folder`, with the headers and libraries of the target's.

        Gives that folder, unless the two have no package in common.
        """
        wheels = os.environ.get("MLSTORE_TARGET_WHEELS", "").split(os.pathsep)
        places = [*map(Path, filter(None, wheels)), self.data.with_name("site-packages")]
        theirs = {top.name: top for place in places for top in place.glob("*") if top.is_dir()}
        ours = list(Path(sysconfig.get_path("purelib")).iterdir())
        if not any(top.name in theirs for top in ours):
            return []
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for top in ours:
            if top.name not in theirs:
                (folder / top.name).symlink_to(top)
                continue
            shutil.copytree(top, folder / top.name, copy_function=os.symlink)
            for parent, _, _ in os.walk(folder / top.name):
                os.chmod(parent, 0o755)
            for file in theirs[top.name].rglob("*"):
                if file.suffix in DEVELOPMENT_FILES:
                    link = folder / top.name / file.relative_to(theirs[top.name])
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.unlink(missing_ok=True)
                    link.symlink_to(file)
        return [str(folder)]

    def rename(self, wheel: Path) -> None:
        """Gives the target's names to whatever a back end has named for this machine."""
        own = importlib.machinery.EXTENSION_SUFFIXES[0]
        for module in list(wheel.rglob(f"*{own}")):
            module.rename(str(module)[: -len(own)] + self.variables["EXT_SUFFIX"])
        tag = re.sub("[-.]", "_", self.platform)
        for file in wheel.glob("*.dist-info/WHEEL"):
            text = re.sub(r"(?m)^(Tag: \S+-)(?!any$)\S+$", rf"\g<1>{tag}", file.read_text("utf-8"))
            file.write_text("".join(dict.fromkeys(text.splitlines(keepends=True))), "utf-8")
