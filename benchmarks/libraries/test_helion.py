"""The Triton kernels that Helion generates, against torch. Run with `make libraries`."""

import importlib.metadata
import re
import runpy

import helion
import helion.language as hl
import pytest
import torch
import torch.nn.functional as F
from against_torch import TOLERANCE, fixed


@helion.kernel
def gated_sum(x, y):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = x[tile] + torch.sigmoid(y[tile])
    return out


@helion.kernel
def softmax(x):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :], dim=1)
    return out


def product(a, b):
    out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for depth in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, depth], b[depth, columns])
        out[rows, columns] = total.to(out.dtype)
    return out


@helion.kernel
def column_sums(x):
    out = torch.zeros([x.size(1)], dtype=torch.float32, device=x.device)
    for rows, columns in hl.tile(x.size()):
        hl.atomic_add(out, [columns], x[rows, columns].to(torch.float32).sum(0))
    return out


@helion.kernel
def mapped(x, function):
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = function(x[rows, columns], columns)
    return out


def biased(x, bias):
    return mapped(x, lambda tile, columns: tile + bias[columns])


def tiled_product(**config):
    return helion.kernel(product, config=helion.Config(block_sizes=[64, 64, 32], **config))


ROWS, FACTORS = (37, 200), [(72, 88), (88, 136)]
KERNELS = {
    "elementwise": ([ROWS, ROWS], gated_sum, lambda x, y: x + y.sigmoid()),
    "closure": ([ROWS, ROWS[1:]], biased, torch.add),
    "softmax": ([ROWS], softmax, lambda x: F.softmax(x, 1)),
    "atomics": ([ROWS], column_sums, lambda x: x.sum(0)),
    "matmul": (FACTORS, tiled_product(), torch.matmul),
    "matmul_descriptors": (FACTORS, tiled_product(indexing="tensor_descriptor", num_stages=3), torch.matmul),
    "matmul_two_configs": (
        FACTORS,
        helion.kernel(product, configs=[helion.Config(block_sizes=[size] * 3) for size in (32, 64)]),
        torch.matmul,
    ),
    "matmul_persistent": (FACTORS, tiled_product(pid_type="persistent_interleaved"), torch.matmul),
}


def assert_agree(shapes, kernel, reference):
    inputs = [fixed(*shape, seed=seed).bfloat16() for seed, shape in enumerate(shapes)]
    right = reference(*(tensor.float() for tensor in inputs))
    tolerance = TOLERANCE[torch.bfloat16] * right.abs().max().item()
    torch.testing.assert_close(kernel(*inputs).float(), right, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", KERNELS)
def test_against_torch(name):
    assert_agree(*KERNELS[name])


def test_the_example_in_helions_readme(tmp_path):
    """The wheel has no other."""
    readme = importlib.metadata.distribution("helion").read_text("METADATA")
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    assert_agree(FACTORS, runpy.run_path(str(script))["matmul"], torch.matmul)
