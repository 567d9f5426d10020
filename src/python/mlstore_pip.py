"""`pip` in an environment, which is read-only."""

import importlib
import sys

ADVICE = """\
This environment comes from mlstore.lock, and pip cannot change it.
hint: `mlstore add pypi:NAME` adds a package, and `mlstore remove pypi:NAME` takes one out"""
ELSEWHERE = {"-t", "--target", "--prefix", "--root", "--python", "--dry-run", "-h", "--help"}


def main() -> "str | int":
    words = {word.split("=")[0] for word in sys.argv[1:]}
    if words & {"install", "uninstall"} and not words & ELSEWHERE:
        return "error: " + ADVICE
    try:
        pip = importlib.import_module("pip._internal.cli.main")
    except ImportError:
        return f"error: there is no pip here. {ADVICE}; `mlstore add pypi:pip` gives `pip list`"
    status: int = pip.main()
    return status


if __name__ == "__main__":
    sys.exit(main())
