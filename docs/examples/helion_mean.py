"""Helion 1.5.2 divides this mean by the padded width, 256, and not by 200."""

import helion
import helion.language as hl
import torch


@helion.kernel(autotune_effort="none")
def means_and_sums(x):
    means, sums = x.new_empty(x.size(0)), x.new_empty(x.size(0), x.size(1))
    width = hl.specialize(x.size(1))
    for rows in hl.tile(x.size(0)):
        total = x.new_zeros(width)
        total += x[rows, :].sum(0)
        means[rows] = x[rows, :].mean(-1)
        sums[rows.id, :] = total
    return means, sums


x = torch.ones(64, 200, device="cuda")
torch.testing.assert_close(means_and_sums(x)[0], x.mean(-1))
