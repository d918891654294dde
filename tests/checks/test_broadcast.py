"""broadcast."""

import pytest
import triton
import triton.language as tl
from support import expect, gpu, slow, zeros


@triton.jit
def square(x_ptr, y_ptr, out, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    tile = i[:, None] * 16 + i[None, :]
    x, y, w = tl.load(x_ptr + tile), tl.load(y_ptr + tile), tl.load(y_ptr + i)
    if HOW == "indexed":
        x -= tl.max(x, 1)[:, None]
    elif HOW == "keep_dims":
        x -= tl.max(x, 1, keep_dims=True)
    elif HOW == "columns":
        x -= tl.max(x, 0)
    elif HOW == "distances":
        norms = tl.sum(x * x, 1)
        x = norms[:, None] + norms - 2 * tl.dot(x, tl.trans(x))
    elif HOW == "key norms":
        x = tl.dot(x, tl.trans(y)) / tl.sum(y * y, 1)
    elif HOW == "transposed":
        x = tl.trans(x) - tl.max(x, 1)
    elif HOW == "spelt out":
        x = x * tl.sum(x * w[None, :], 1)[None, :]
    elif HOW == "a row picked out":
        x += tl.sum(tl.where(i[:, None] == 3, x, 0), 0)[:, None]
    elif HOW == "symmetric":
        scale = tl.rsqrt(tl.sum(tl.abs(x), 1))
        x = x * scale[:, None] * scale[None, :]
    elif HOW == "the diagonal":
        x /= tl.sum(tl.where(i[:, None] == i[None, :], x, 0), 1)[None, :]
    elif HOW == "key norms, spelt out":
        x = tl.dot(x, tl.trans(y)) / tl.sum(y * y, 1)[None, :]
    elif HOW == "the wrong index":
        x -= tl.max(x, 1)[None, :]
    elif HOW == "the wrong index, weighted":
        x = y - x * (tl.sum(x * y * w[None, :], 1) / 16)[None, :]
    elif HOW == "another tile's sums, spelt out":
        x = x * tl.sum(y, 1)[None, :]
    elif HOW == "centred both ways":
        mean = tl.sum(x, 1) / 16
        x = x - mean[None, :] - mean[:, None]
    elif HOW == "right once, wrong once":
        mean = tl.sum(x, 1) / 16
        variance = tl.sum((x - mean[:, None]) * (x - mean[:, None]), 1) / 16
        x = (x - mean[None, :]) * tl.rsqrt(variance + 1)[:, None]
    elif HOW == "wrong in the variance":
        mean = tl.sum(x, 1) / 16
        variance = tl.sum(tl.abs((x - mean[:, None]) * (x - mean[None, :])), 1) / 16
        x = (x - mean[:, None]) * tl.rsqrt(variance + 1)[:, None]
    elif HOW == "bare":
        x -= tl.max(x, 1)
    elif HOW == "beside a spelt-out one":
        x = x * w[None, :] * tl.rsqrt(tl.sum(x * x, 1) + 1)
    elif HOW == "on a twin":
        x = y / (tl.sum(tl.abs(x), 1) + 1)
    elif HOW == "in where":
        x = tl.where(x == tl.max(x, 1), 1.0, 0.0)
    else:
        peak, acc = tl.full((16,), -1e30, tl.float32), tl.zeros((16, 16), tl.float32)
        for step in range(3):
            scores = tl.dot(x, tl.load(y_ptr + step * 256 + tile))
            higher = tl.maximum(peak, tl.max(scores, 1))
            acc = acc * tl.exp(peak - higher)
            acc += tl.dot(tl.exp(scores - higher[:, None]), tl.load(x_ptr + step * 256 + tile))
            peak = higher
        x = acc
    tl.store(out + tile, x)


RIGHT_AXIS = [
    "indexed",
    "keep_dims",
    "columns",
    "distances",
    "key norms",
    "transposed",
    "spelt out",
    "a row picked out",
    "symmetric",
    "the diagonal",
    "key norms, spelt out",
    "another tile's sums, spelt out",
    "centred both ways",
]
WRONG_AXIS = {
    "right once, wrong once": "x = (x - mean[None",
    "wrong in the variance": "variance = ",
    "bare": "x -= ",
    "the wrong index": "x -= ",
    "the wrong index, weighted": "x = y - ",
    "beside a spelt-out one": "rsqrt",
    "on a twin": "x = y /",
    "in where": "x == ",
    "online": "acc * ",
}


@pytest.mark.parametrize("release", ["3.6.0", slow("3.9.0")])
@pytest.mark.parametrize("how", [*RIGHT_AXIS, *WRONG_AXIS])
def test_statistics_on_square_tiles(checked, how, release):
    report = checked(lambda: square[(1,)](gpu(768), gpu(768), zeros(256), how), triton=release)
    expect(report, ("broadcast", "warning", WRONG_AXIS[how]) if how in WRONG_AXIS else None)


def test_the_wrong_axis_is_found_in_the_newest_releases_ir_too(checked):
    report = checked(lambda: square[(1,)](gpu(768), gpu(768), zeros(256), "online"), triton="3.9.0")
    expect(report, ("broadcast", "warning", WRONG_AXIS["online"]))
