import pytest
import torch
from norm import group_norm


@pytest.mark.parametrize(("channels", "groups", "pixels"), [(32, 4, 64)])
def test_group_norm(channels, groups, pixels):
    torch.manual_seed(0)
    x = torch.randn(channels, pixels, device="cuda")
    expected = torch.nn.functional.group_norm(x[None], groups)[0]
    torch.testing.assert_close(group_norm(x, groups), expected, atol=1e-4, rtol=1e-4)
