"""Runs variants of the kernel's binary on a Hopper GPU, and prints what each stores. It needs Triton 3.6.0."""

import json

import numpy as np
import torch
from cuda.bindings import driver
from fp4 import unpack
from machine_code import addends, variants


def call(function, *arguments):
    status, *results = function(*arguments)
    assert not int(status), status
    return results[0] if results else None


packed = torch.arange(512, device="cuda").to(torch.uint8)
out = torch.empty(1024, dtype=torch.bfloat16, device="cuda")
compiled = unpack[(1,)](packed, out, BLOCK=512)
parameters = np.array(
    [packed.data_ptr(), out.data_ptr(), 0, 0], np.uint64
)  # Triton adds two pointers to scratch memory
addresses = np.array([parameters.ctypes.data + 8 * i for i in range(4)], np.uint64)
for name, cubin in variants(compiled.asm["ptx"], compiled.asm["cubin"]).items():
    out.fill_(float("nan"))
    torch.cuda.synchronize()
    function = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, cubin), b"unpack")
    call(driver.cuLaunchKernel, function, 1, 1, 1, 128, 1, 1, 0, 0, addresses.ctypes.data, 0)
    torch.cuda.synchronize()
    print("RESULT", json.dumps({name: {"addends": addends(cubin), "out": out.float().tolist()}}))
