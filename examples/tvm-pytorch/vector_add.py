"""Compiles a vector add through LLVM, exports it as a library, and runs it on PyTorch's data."""

import tempfile

import torch
import tvm
from tvm import te


def export_add(length: int, path: str) -> None:
    a = te.placeholder((length,), name="a")
    b = te.placeholder((length,), name="b")
    total = te.compute((length,), lambda i: a[i] + b[i], name="total")
    function = te.create_prim_func([a, b, total]).with_attr("global_symbol", "add")
    tvm.compile(function, target="llvm").export_library(path)


def main() -> None:
    inputs = [torch.arange(4.0), torch.full((4,), 10.0), torch.zeros(4)]
    tensors = [tvm.runtime.tensor(values.numpy()) for values in inputs]
    with tempfile.TemporaryDirectory() as folder:
        export_add(4, f"{folder}/add.so")
        tvm.runtime.load_module(f"{folder}/add.so")["add"](*tensors)
    print(torch.from_numpy(tensors[2].numpy()))


if __name__ == "__main__":
    main()
