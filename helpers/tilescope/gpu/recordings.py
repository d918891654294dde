"""Gives notebooks a GPU's results: live where there is a GPU, and replayed from a folder where there is none."""

from __future__ import annotations

import datetime
import importlib.metadata
import importlib.util
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tokenize
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..model.elements import Origin
from ..model.launch import Launch
from ..model.outcome import MISSING, Outcome, as_array, summarise
from ..toolchain import description, releases
from ..toolchain.compiler import compile_edited
from ..util.errors import TilescopeError
from ..util.files import digest, shown
from ..util.process import child
from . import driver, store

MODE = "TILESCOPE_GPU"  # unset: live if possible. live, replay: only that. record, compile: set by `tilescope record`.
REQUIRED = "TILESCOPE_REQUIRE_RECORDINGS"  # set by `verify` when no parameter was changed
_MODES = (None, "live", "replay", "record", "compile")
_SCRIPT_SECONDS = 900
used: set[Path] = set()  # what this process has recorded, so that `record` can name the leftovers

Measure = Callable[[], tuple[dict[str, Any], dict[str, Any]]]


@dataclass(frozen=True)
class ScriptRun:
    """What a script did on a GPU. It is false if it stands for a recording that does not exist."""

    source: str
    status: int | None = None
    output: str = ""  # both streams, less the line that carried `data`
    data: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.status is not None


class Recordings:
    """A folder of GPU results, each found by its inputs and options. One whose code has changed is an error."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    def run(
        self,
        launch: Launch,
        triton: str | None = None,
        *,
        repeats: int = 1,
        keep: int = 0,
        edit: tuple[str, str] | None = None,
    ) -> Outcome:
        """Launches `repeats` times. Keeps the errors against `launch.expected`, and whole outputs of `keep` runs."""
        if repeats < 1 or not (keep or launch.expected):
            raise TilescopeError("nothing would be recorded: give repeats >= 1, and keep= or Launch.expecting")
        release, spec = releases.resolve(triton), description.describe(launch)
        inputs = [
            spec.params,
            spec.options,
            launch.grid,
            [_fingerprint(v) for _, v in spec.runtime_args],
        ]
        code = [{**entry, "source": _tokens(entry["source"])} for entry in spec.functions]
        # A reference is computed in floating point, so it cannot be hashed; its size still tells if it was replaced.
        sizes = [
            float(np.abs(np.nan_to_num(as_array(t), posinf=0, neginf=0)).sum(dtype=float))
            for t in launch.expected.values()
        ]
        if os.environ.get(MODE) == "compile":
            compile_edited(launch, release, None, "binary", edit)

        def measure() -> tuple[dict[str, Any], dict[str, Any]]:
            runs = driver.launches(launch, release, repeats, edit)
            fields = {
                "triton": release,
                "options": spec.options,
                "repeats": repeats,
                "edit": edit,
                "references": sizes,
            }
            return fields, summarise(runs, launch.expected, keep)

        name = f"{launch.name}-{release}"
        key = [inputs, list(launch.expected), repeats, keep, edit]
        source, header, arrays = self._obtain(name, key, code, driver.available(), measure)
        if header and not np.allclose(header["references"], sizes, rtol=1e-4):
            raise TilescopeError(f"the recording of {name} is stale: its expected values have changed. {store.REFRESH}")
        return Outcome(source, arrays, launch.expected, Origin(launch, release))

    def script(
        self, path: str | os.PathLike[str], *arguments: object, under: Sequence[str] = (), needs: Sequence[str] = ()
    ) -> ScriptRun:
        """Runs a Python script that uses the GPU itself, perhaps `under` a tool such as compute-sanitizer.

        A line of its output that starts with `RESULT ` holds JSON, and becomes `data`. `needs` names the packages
        without which it is replayed. The script and the modules beside it that it imports make up the hash.
        """
        path, words = Path(path).absolute(), [str(argument) for argument in arguments]
        text = path.read_text()
        imported = sorted(set(re.findall(r"^\s*(?:from|import) (\w+)", text, re.MULTILINE)))
        files = [path, *(file for name in imported if (file := path.with_name(f"{name}.py")).exists())]
        possible = driver.available() and torch.cuda.is_available() and all(map(importlib.util.find_spec, needs))

        def measure() -> tuple[dict[str, Any], dict[str, Any]]:
            command = [*under, sys.executable, path.name, *words]
            with child(command, cwd=path.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
                try:
                    output = process.communicate(timeout=_SCRIPT_SECONDS)[0].decode(errors="replace")
                except subprocess.TimeoutExpired:
                    raise TilescopeError(f"{shown(path)} was still running after {_SCRIPT_SECONDS} s") from None
            results = re.findall(r"^RESULT (.*)$", output, re.MULTILINE)
            output = re.sub(r"^RESULT .*\n?", "", output, flags=re.MULTILINE)
            return {
                "command": [*under, "python", path.name, *words],
                "status": process.returncode,
                "output": re.sub(r"(?<![\w.:/])/(?:[\w.+@-]+/)+", "", output),  # a recording names no folder
                "data": {key: value for result in results for key, value in json.loads(result).items()},
                "versions": {name: importlib.metadata.version(name) for name in ("torch", "triton", *needs)},
            }, {}

        possible = possible and all(map(shutil.which, under[:1]))
        code = [_tokens(file.read_text()) for file in files]
        source, header, _ = self._obtain(path.stem, [words, list(under)], code, possible, measure)
        return ScriptRun(source, *(header[key] for key in ("status", "output", "data", "versions") if header))

    def _obtain(
        self, name: str, key: Any, code: Any, possible: bool, measure: Measure
    ) -> tuple[str, dict[str, Any], dict[str, Any]]:
        mode, path = os.environ.get(MODE) or None, self.folder / f"{name}-{digest(key)[:12]}.npz"
        if mode not in _MODES:
            raise TilescopeError(f"{MODE} is {mode!r}; set it to live or replay, or leave it unset")
        if mode in ("live", "record") and not possible:
            raise TilescopeError(f"cannot run {name}: this machine lacks the GPU, or a package or tool that it needs")
        if possible and mode in (None, "live", "record"):
            fields, arrays = measure()
            header = {
                **driver.describe(),
                "date": datetime.date.today().isoformat(),
                "torch": torch.__version__,
                "kernel_hash": digest(code),
                "inputs_hash": digest(key),
                **fields,
            }
            if mode == "record":
                store.save(path, header, arrays)
                used.add(path)
            return f"run now on {header['gpu']}", header, arrays
        if mode == "compile" or not path.exists():
            if os.environ.get(REQUIRED):
                raise TilescopeError(
                    f"no recording of {name} fits the notebook's own parameters, so it is missing or stale. "
                    f"{store.REFRESH}. To try other parameters without one, pass them to `tilescope verify` with -p"
                )
            return MISSING, {}, {}
        header, arrays = store.load(path)
        if header["kernel_hash"] != digest(code):
            raise TilescopeError(f"the recording {shown(path)} is stale: the code has changed since. {store.REFRESH}")
        return f"recorded on {header['gpu']}, {header['date']}", header, arrays


def _fingerprint(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    content = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage().cpu())  # a kernel may read past its view
    return [list(value.shape), list(value.stride()), value.storage_offset(), digest(content.numpy().tobytes())]


def _tokens(source: str) -> str:
    """The code without comments and layout, the same on every version of Python."""
    marks = {tokenize.INDENT: "{", tokenize.DEDENT: "}", tokenize.NEWLINE: ";", tokenize.COMMENT: "", tokenize.NL: ""}
    lines = source.splitlines(keepends=True)
    pieces, start, depth = [], (0, 0), 0
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        kind = tokenize.tok_name[token.type]  # from 3.12 on, an f-string comes in pieces
        if kind == "FSTRING_START":
            start, depth = start if depth else token.start, depth + 1
        elif kind == "FSTRING_END" and (depth := depth - 1) == 0:
            text = "".join(lines[start[0] - 1 : token.end[0]])
            pieces.append(text[start[1] : len(text) - len(lines[token.end[0] - 1]) + token.end[1]])
        elif depth == 0:
            pieces.append(marks.get(token.type, token.string))
    return re.sub(r" , ([)\]}])", r" \1", " ".join(filter(None, pieces)))
