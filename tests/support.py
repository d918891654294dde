"""Tensors, assertions and a small script that many tests share."""

import pytest
import torch


def slow(*values, **settings):
    """Marks one case of a parametrised test as slow."""
    return pytest.param(*values, marks=pytest.mark.slow, **settings)


def gpu(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")


def assert_clean(report):
    assert report.launches and report.exit_status(strict=True) == 0, str(report)


def assert_finds(report, kind, severity, code):
    """Exactly one finding, at a line that holds `code`."""
    assert [(f.kind, f.severity) for f in report.findings] == [(kind, severity)] and not report.unchecked, str(report)
    assert code in report.findings[0].code, str(report)
    return report.findings[0]


def expect(report, expected):
    """`expected` is None for a clean report, else the arguments of `assert_finds`."""
    return assert_clean(report) if expected is None else assert_finds(report, *expected)


ADD = """\
import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, 2 * tl.load(x + i), mask=i < n)


x = torch.randn(100, device="cuda")
out = torch.empty_like(x)
double[(2,)](x, out, 100)
"""
ADD_LINE = 9
ADD_FIXED = ADD.replace("tl.load(x + i)", "tl.load(x + i, mask=i < n)")
