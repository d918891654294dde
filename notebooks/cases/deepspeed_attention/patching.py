"""Runs DeepSpeed's attention with edits to the text of its modules. The installed files stay as they are."""

import contextlib
import inspect
import linecache
from types import ModuleType
from unittest import mock

from cases.deepspeed_attention.triton_paths import deepspeed_module


def edited(name, old, new):
    """A second copy of one of DeepSpeed's Triton modules, with `old` replaced."""
    original = deepspeed_module(name)
    text, file = inspect.getsource(original), f"{name}.py, edited"
    assert old in text, f"this release of DeepSpeed has no `{old}` in {name}.py"
    text = text.replace(old, new)
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    copy = ModuleType(original.__name__)
    copy.__package__ = original.__package__
    exec(compile(text, file, "exec"), vars(copy))
    return copy


@contextlib.contextmanager
def scoring_with(matmul_ext, kernels):
    """Inside, the three-kernel path takes its scores from these copies of two modules."""
    with (
        mock.patch.object(deepspeed_module("attention"), "score_4d_matmul", matmul_ext.Fp16Matmul._score_4d_matmul),
        mock.patch.object(matmul_ext.Fp16Matmul, "_4d_kernel", kernels.matmul_4d_kernel),
    ):
        yield


def flash_kernel_of(attention):
    """Inside, the flash path launches the kernel of this copy of its module."""
    return mock.patch.object(deepspeed_module("attention"), "_flash_packed_kernel", attention._flash_packed_kernel)
