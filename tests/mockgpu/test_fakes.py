"""What generators of kernels need of the pretended GPU. `make libraries` runs Helion itself."""

import pytest
import torch
from support import gpu
from torch._subclasses.fake_tensor import FakeTensorMode

from tilescope.mockgpu.torch.fake_tensors import lend_a_device_guard
from tilescope.mockgpu.triton.helion import note_origins
from tilescope.model.source import ORIGINS
from tilescope.util.patching import Patches

pytestmark = pytest.mark.quick


def test_fake_tensors_are_on_the_gpu_and_real_ones_stay_there(checked):
    def script():
        real = gpu(4, 6)
        with FakeTensorMode():
            fake = torch.empty_strided(real.shape, real.stride(), device=real.device)
            assert (fake + torch.ones(6, device="cuda")).sum(0).device == real.device
        assert (fake * 2).is_cuda and (real * 2).is_cuda

    assert not checked(script).findings


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="a CUDA build has a guard of its own")
def test_a_cpu_build_indexes_fake_tensors_while_it_is_lent_a_guard():
    with FakeTensorMode():
        fake = torch.empty(4, 6, device="cuda")
        with Patches() as patches:
            lend_a_device_guard(patches)
            assert fake[1:, None].shape == (3, 1, 6) and fake[0].is_cuda
        with pytest.raises(RuntimeError, match="not linked"):
            fake[0]


def test_a_line_of_helions_comes_from_the_first_line_quoted_above_it(tmp_path):
    lines = ["import triton", "# src[m.py:7]: a = (", "# src[m.py:7-9]: ...", "v = 1", "a = v", "# src[n.py:3]: b", "b"]
    generated = tmp_path / "generated.py"
    generated.write_text("\n".join(lines))
    note_origins(str(generated), "/project/m.py")
    noted = {line: origins for (file, line), origins in ORIGINS.items() if file == str(generated)}
    assert noted == {4: [("/project/m.py", 7)], 5: [("/project/m.py", 7)]}
