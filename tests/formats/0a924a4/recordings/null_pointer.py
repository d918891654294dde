"""Asks cuBLAS and the CUDA runtime about a null pointer, with no DeepSpeed: python null_pointer.py M N K."""

import ctypes
import json
import sys
from pathlib import Path

import torch
from cuda.bindings import runtime

m, n, k = map(int, sys.argv[1:])
weight, x, out = (torch.ones(shape, dtype=torch.float16, device="cuda") for shape in ((k, m), (n, k), (n, m)))
handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
cublas = ctypes.CDLL(next(word for word in Path("/proc/self/maps").read_text().split() if "/libcublas.so" in word))
HALF, COMPUTE_32F, TENSOR_OP = 2, 68, 99


def gemm(output):
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    a, b, c = map(ctypes.c_void_p, (weight.data_ptr(), x.data_ptr(), output))
    return cublas.cublasGemmEx(
        handle, 0, 0, m, n, k, one, a, HALF, m, b, HALF, k, zero, c, HALF, m, COMPUTE_32F, TENSOR_OP
    )


result = {"gemm": gemm(out.data_ptr()), "gemm_right": bool((out == k).all()), "gemm_null": gemm(None)}
result["device"] = runtime.cudaPointerGetAttributes(0)[1].device
result["set_device"] = runtime.cudaGetErrorString(runtime.cudaSetDevice(result["device"])[0])[1].decode()
print("RESULT", json.dumps(result))
