"""Compiles the files that `sources` lists into the one file `modules`.

It starts with Python's magic number and the length of the index, in four bytes each. The index maps
each module's path to the offset and length of its code, counted from the index's end.
"""

import json
import marshal
from importlib.util import MAGIC_NUMBER

with open("sources", encoding="utf-8") as listing:
    sources = json.load(listing)

index = {}
bodies = bytearray()
for file, name in sources:
    with open(file, "rb") as source:
        text = source.read()
    try:
        body = marshal.dumps(compile(text, name, "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        continue  # Whoever imports it gets the error from its source.
    index[name] = (len(bodies), len(body))
    bodies += body

head = marshal.dumps(index)
with open("modules", "wb") as modules:
    modules.write(MAGIC_NUMBER + len(head).to_bytes(4, "little") + head + bodies)
