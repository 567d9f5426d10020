"""Compiles each file that `sources` lists into one that is named by its number."""

import json
import py_compile
import sys

with open("sources", encoding="utf-8") as listing:
    sources = json.load(listing)

for number, (file, name) in enumerate(sources):
    try:
        # The sources never change, so Python need not look at their dates.
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile(file, str(number), name, doraise=True, invalidation_mode=mode)
    except py_compile.PyCompileError:
        pass  # Wheels have templates, and code for other versions. pip passes over them too.

with open("tag", "w", encoding="utf-8") as tag:
    tag.write(sys.implementation.cache_tag)
