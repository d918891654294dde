"""Unwritten memory that leaves through a file, comes from the host, or stays in a script's results."""

import copy
import ctypes
import io
import pickle

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

from tilescope.model.options import Settings
from tilescope.runner.script import run_script
from tilescope.session.session import Session


@triton.jit
def double(x, out, n):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


def doubled(x, n=8):
    out = torch.empty_like(x)
    double[(n // 4,)](x, out, n)
    return out


def save(value, **options):
    torch.save(value, io.BytesIO(), **options)


WAYS_OUT = {
    "torch.save": lambda out: save({"out": [out]}),
    "the old format": lambda out: save(out, _use_new_zipfile_serialization=False),
    "pickle": lambda out: pickle.dumps(out),
    "from the host": lambda out: save(out.cpu()),
    "cast": lambda out: save(out.half()),
    "cast in inference mode": lambda out: save(torch.inference_mode()(out.half)()),
    "as a parameter": lambda out: save(torch.nn.Parameter(out)),
    "after a clean view of it": lambda out: save([out[:4], out]),
    "computed": lambda out: save(out + 1),
    "through pinned memory": lambda out: save(torch.empty(8, pin_memory=True).copy_(out)),
    "by its address": lambda out: out.cpu().data_ptr(),
    "NumPy": lambda out: np.save(io.BytesIO(), out.cpu().numpy()),
}


@pytest.mark.parametrize("n", [0, 4, 8])
@pytest.mark.parametrize("way", WAYS_OUT)
def test_an_output_that_is_saved(checked, way, n):
    report = checked(lambda: WAYS_OUT[way](doubled(gpu(8), n)))
    finding = expect(report, None if n == 8 else ("uninitialised", "error", ""))
    assert n == 8 or "double left unwritten" in finding.message
    assert n == 8 or any(f"grid ({n // 4}, 1, 1)" in other.note for other in finding.related)


def with_a_workspace():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
    model.register_buffer("workspace", torch.empty(64))
    return model.cuda()


def a_cache_that_is_read():
    cache = doubled(gpu(8), 4)
    double[(1,)](cache, zeros(4), 4)
    save(cache)


def loaded_into_an_empty_model():
    model, file = with_a_workspace(), io.BytesIO()
    torch.save(model.state_dict(), file)
    twin = copy.deepcopy(model).to_empty(device="cuda")
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(doubled(twin[0].bias.detach()), 2 * model[0].bias)


HARMLESS = {
    "a checkpoint with an unused workspace": lambda: save(with_a_workspace().state_dict()),
    "a whole module": lambda: pickle.dumps(with_a_workspace()),
    "the written part": lambda: save(doubled(gpu(8), 4)[:4]),
    "copies": lambda: (copy.copy(out := doubled(gpu(8), 4)), copy.deepcopy(out), save(gpu(2))),
    "a cache that is read": a_cache_that_is_read,
    "loaded into an empty model": loaded_into_an_empty_model,
    "garbage that stays on the host": lambda: print(torch.empty(8) + 1, torch.empty(8).long().tolist()),
    "a data loader": lambda: [doubled(b.cuda()).tolist() for b in torch.utils.data.DataLoader(torch.ones(16), 8, True)],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_look_alikes_are_clean(checked, name):
    assert_clean(checked(lambda: (doubled(gpu(8)), HARMLESS[name]())))


def copy_bytes(tensor, count):
    ctypes.memset(tensor.data_ptr(), 0, count * tensor.element_size())


FILLERS = {
    "torch": lambda tensor, count: tensor[:count].zero_(),
    "NumPy": lambda tensor, count: tensor.numpy()[:count].fill(0),
    "C": copy_bytes,
    "a file": lambda tensor, count: io.BytesIO(bytes(count * tensor.element_size())).readinto(tensor.numpy()),
}
UPLOADS = {
    "as it is": lambda tensor: tensor.cuda(),
    "cast and added to": lambda tensor: tensor.to(torch.int64).to("cuda").add_(1),
    "computed on the host": lambda tensor: (tensor * 2 + 1).cuda(),
    "copied in": lambda tensor: zeros(8).copy_(tensor) + 1,
}


@pytest.mark.parametrize("upload", UPLOADS)
@pytest.mark.parametrize("filler", FILLERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_a_tensor_of_the_host(checked, dtype, filler, upload):
    def script(count):
        FILLERS[filler](table := torch.empty(8, dtype=dtype), count)
        doubled(UPLOADS[upload](table)).tolist()

    assert_clean(checked(script, 8))
    assert checked(script, 7).kinds == {"uninitialised"}


@pytest.mark.parametrize(
    "make", [lambda: torch.Tensor(8).cuda(), lambda: torch.cuda.FloatTensor(8), lambda: gpu(1).new(8)], ids=range(3)
)
def test_the_old_constructors_leave_a_tensor_unwritten(checked, make):
    assert checked(lambda: doubled(make()).tolist()).kinds == {"uninitialised"}
    assert_clean(checked(lambda: doubled(make().zero_()).tolist()))


@pytest.mark.parametrize("use", [doubled, torch.sin, torch.clone], ids=["kernel", "computed", "copied"])
def test_foreign_code_may_write_the_gpus_memory(checked, use):
    def script(count):
        doubled(gpu(8))
        copy_bytes(x := empty(8), count)
        use(x).tolist()

    assert_clean(checked(script, 8))
    assert [(f.kind, f.count) for f in checked(script, 5).findings] == [("uninitialised", 3)]


def test_floats_that_are_left_out_between_two_blocks_stay_unwritten(checked):
    kept = []
    checked(lambda: kept.append(doubled(gpu(8), 4)))
    kept[0].numpy()[4:6] = 0
    assert not checked(lambda: kept[0][:6].tolist()).findings
    assert assert_finds(checked(lambda: doubled(kept[0]).tolist()), "uninitialised", "error", "tl.load").count == 2


HEAD = """\
import torch, triton, triton.language as tl

@triton.jit
def fill(out, n):
    i = tl.arange(0, 8)
    tl.store(out + i, 1.0, mask=i < n)

def filled(n):
    out = torch.empty(8, device="cuda")
    fill[(1,)](out, n)
    return out

"""
ENDINGS = {
    "results = {'first': filled(8), 'second': (1, filled(4))}": "results['second'][1]",
    "copies = [filled(4).cpu()]": "copies[0]",
    "out = filled(8)": None,
    "filled(4)": None,
    "out = filled(4)[:4]": None,
    "padded = filled(4)\nout = padded[:4]": None,
    "padded = filled(4)\ntotal = padded[:4].sum()": None,
    "padded, out = filled(4), filled(8)\nassert out.all()": None,
    "cache = torch.empty(8, device='cuda')\nfill[(1,)](cache, 4)": None,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_output_that_a_script_keeps_to_its_end(tmp_path, ending):
    (tmp_path / "script.py").write_text(HEAD + ending)
    session = Session(Settings(arch="sm90"))
    run_script(session, tmp_path / "script.py", (), lambda: 2)
    finding = expect(session.report, ENDINGS[ending] and ("uninitialised", "error", "fill[(1,)](out, n)"))
    assert finding is None or ENDINGS[ending] in finding.message
