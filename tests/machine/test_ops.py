import numpy as np
import pytest
from op_cases import CASES, recorded

import tilescope


@pytest.mark.parametrize("stage", ["ttir", "ptx"])
@pytest.mark.parametrize("name", CASES)
def test_the_machine_agrees_with_a_gpu(name, stage):
    make, tolerance = CASES[name]
    launch, gpu = make(), recorded(name)
    assert gpu, "there is no recording; see op_cases.py"
    cpu = tilescope.run(launch, "3.6.0", "sm90", stage=stage)
    changed = False
    for tensor, before in launch.tensors().items():
        ours, theirs = cpu.output(tensor).values, gpu.output(tensor).values
        changed |= not np.array_equal(theirs, before.double().numpy(), equal_nan=True)
        if (name, stage) == ("convert e5m2 to bf16", "ttir"):  # the lowering makes infinities finite
            ours, theirs = (values[np.isfinite(ours)] for values in (ours, theirs))
        if (name, tensor, stage) == ("convert f32 to uint8", "out", "ttir"):
            # A value above 255 is undefined, and on the GPU it spills into the lane that shares its register.
            defined = np.repeat(~(launch.args["x"].numpy().reshape(-1, 2) >= 256).any(1), 2)
            ours, theirs = ours[defined], theirs[defined]
        if tolerance and ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)
    assert changed
