"""Recordings of GPU runs replay only for the inputs that made them."""

import numpy as np
import pytest
import torch

import tilescope
from cases.barrier_scratch import kernels
from tilescope.gpu import driver, recordings, store

pytestmark = pytest.mark.quick


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """A recording made with a mock in the GPU's place."""
    launch, gpu = kernels.without_barrier(16, 0), tilescope.Recordings(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv(recordings.MODE, "record")
        patch.setattr(driver, "available", lambda: True)
        patch.setattr(driver, "describe", lambda: {"gpu": "a mock"})
        patch.setattr(driver, "launches", lambda *args: [{"state": launch.expected["state"] + n} for n in (0, 2)])
        assert gpu.run(launch, repeats=2, keep=1).source == "run now on a mock"
    return launch, lambda launch: gpu.run(launch, repeats=2, keep=1), next(tmp_path.iterdir())


def test_a_recording_replays_only_for_its_own_inputs(recorded):
    launch, replay, _ = recorded
    assert replay(launch).source.startswith("recorded on a mock, 20")
    assert replay(launch).max_errors("state").values.tolist() == [0, 2]
    for other in (launch.replace(num_stages=2), launch.replace(w=torch.zeros(16, 16))):
        assert not replay(other) and "no GPU recording fits" in replay(other).error("state").source
    with pytest.raises(tilescope.TilescopeError, match="expected values have changed"):
        replay(launch.expecting(state=launch.expected["state"] * 2))


@pytest.mark.parametrize("damage", ["cut", "flipped", "pickled", "newer"])
def test_a_damaged_recording_is_named(recorded, damage):
    launch, replay, path = recorded
    data = path.read_bytes()
    if damage == "pickled":
        np.savez(path, header=np.array([{}], object))
    elif damage == "newer":
        store.save(path, {"format": 99}, {})
    else:
        path.write_bytes(data[:200] if damage == "cut" else data[:900] + bytes(20) + data[920:])
    with pytest.raises(tilescope.TilescopeError, match="newer tilescope" if damage == "newer" else "is damaged"):
        replay(launch)
