"""Writes launches within the caps, and tells the user what happened. It never stops the job."""

from __future__ import annotations

import collections
import contextlib
import gc
import inspect
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from triton.runtime.jit import JITFunction

from ...model.kernel_spec import Json
from ...model.source import Place
from ...render.text import counted
from ...saved.container import SUFFIX
from ...saved.contents import Circumstances, Saved
from ...saved.writing import pack
from ...toolchain import environment, releases
from ...toolchain.description import source_of
from ...util.errors import TilescopeError
from ...util.files import shown
from .nans import Nan
from .snapshots import Stack, frames_of, name_of_file
from .wishes import Wish

_SPARE = 1 << 30  # bytes of the disk that are left to the job
_NOTHING = {"nan": "made a NaN or an infinity", "error": "faulted", "mismatch": "differed from the CPU machine"}


class Keeper:
    """Counts the launches of one process, and saves some. `paths` lists the files, and `went_wrong` says if any did."""

    def __init__(self, wish: Wish, arch: str, gpu: str | None) -> None:
        self.wish, self.arch, self.gpu = wish, arch, gpu
        self.paths: list[Path] = []
        self.launches = self.watched = 0
        self.unseen: collections.Counter[str] = collections.Counter()  # by what kept them from being watched
        self.went_wrong = self.done = self.failed = False
        self._rank, self._asleep_until, self._nap = os.environ.get("RANK"), 0, 1

    def wants(self, kernel: str) -> bool:
        """Counts a launch, and says whether to watch it."""
        self.launches += 1
        if self.done or not self.wish.covers(kernel):
            return False
        if self.launches < self._asleep_until:
            self.unseen["launches that came while NaNs were in the job's tensors"] += 1
            return False
        self.watched += 1
        return True

    def circumstances(self, number: int, stack: Stack) -> Circumstances:
        known = releases.installed(), self.arch, self.gpu, self.wish.when, number
        # Inductor names its own ptxas in one. Such a path means nothing on the machine that opens the file.
        knobs = {name: value for name, value in environment.knobs().items() if not name.endswith("_PATH")}
        return Circumstances(*known, frames_of(stack), knobs, self._rank)

    def keep(self, saved: Saved, remark: str = "") -> None:
        """Saves a launch. One with a `remark` on what went wrong is the last."""
        saved.circumstances.remark = remark
        self.went_wrong |= bool(remark)
        self.done = bool(remark) or len(self.paths) + 1 >= self.wish.max_launches
        which = self._name(saved) + (f" went wrong: {remark}" if remark else "")
        try:
            path = self._write(saved)
        except Exception as error:  # whatever it was, the job goes on
            self.done = self.failed = True
            return self.say(f"{which}, and could not be saved: {error}")
        self.paths.append(path)
        if remark:
            self.say(f"{which}. Next: tilescope check {shown(path)}")

    def take_nan(self, saved: Saved, nan: Nan | None) -> None:
        if nan is not None and not nan.inherited:
            self.keep(saved, nan.words)
        elif nan is not None:
            if self._nap == 1:
                others = (
                    "a torch op or a kernel that was not watched" if self.wish.kernel or self.unseen else "a torch op"
                )
                self.say(
                    f"{self._name(saved)} passed a NaN on: {nan.words}. No launch before it made one, so {others} did"
                )
            self.went_wrong, self._nap = True, 2 * self._nap  # a loss scaler may yet recover, so look again later
            self._asleep_until = self.launches + self._nap

    @contextlib.contextmanager
    def harmlessly(self) -> Iterator[None]:
        """Around our own work for a launch. If that fails, the launch counts as not watched."""
        try:
            yield
        except Exception as error:
            self.unseen[f"launches on which tilescope failed with {error!r:.200}"] += 1

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(f"tilescope{f' (rank {self._rank})' if self._rank else ''}: {text}", file=sys.stderr, flush=True)

    def sum_up(self) -> None:
        when, where = self.wish.when, self.gpu or "the CPU machine"
        outcome = (
            f"saved {counted(len(self.paths), 'launch')} in {shown(self.wish.output)}"
            if self.paths
            else "saved nothing"
        )
        if when in _NOTHING and self.watched and not self.went_wrong:
            outcome += f", since none {_NOTHING[when]}"
        self.say(f"watched {self.watched:,} of {counted(self.launches, 'launch')} on {where}, and {outcome}")
        for reason, count in self.unseen.items():
            self.say(f"not watched: {reason} ({count:,})")

    def _name(self, saved: Saved) -> str:
        at = "".join(f", from {frame.file}:{frame.line}" for frame in saved.circumstances.stack[:1])
        return f"launch {saved.circumstances.number:,} ({saved.launch.name}{at})"

    def _write(self, saved: Saved) -> Path:
        def place_of(function: Json, place: Place) -> Place:
            file, line = (_written_at(function) if saved.launch.compiled_for else None) or place
            return name_of_file(file), line

        packed, folder = pack(saved, place_of), Path(self.wish.output)
        folder.mkdir(parents=True, exist_ok=True)
        used, free = sum(each.stat().st_size for each in folder.glob(f"*{SUFFIX}")), shutil.disk_usage(folder).free
        if used + packed.size > self.wish.max_gigabytes * 2**30:
            raise TilescopeError(f"its {packed.size:,} bytes would pass the cap of {self.wish.max_gigabytes:g} GiB")
        if packed.size > max(free - _SPARE, free // 2):
            raise TilescopeError(f"its {packed.size:,} bytes would fill the disk")
        name = re.sub(r"[^\w.-]", "_", saved.launch.name)[:100]
        stem = f"{f'rank{self._rank}-' if self._rank else ''}{saved.circumstances.number:06}-{name}"
        for attempt in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                if not (path := folder / f"{stem}{f'-{attempt}' * (attempt > 1)}{SUFFIX}").exists():
                    packed.write(path)
                    break
        return path


def _written_at(function: Json) -> Place | None:
    """Inductor compiles a copy of a user's kernel. Gives the place of the original, if this function has one."""
    for kernel in (each for each in gc.get_objects() if issubclass(type(each), JITFunction)):
        code = kernel.fn.__code__ if inspect.isfunction(getattr(kernel, "fn", None)) else None
        if code and code.co_name == function["name"] and not _is_generated(kernel.fn):
            with contextlib.suppress(OSError):
                text, line = source_of(code, code.co_filename)
                if text.split() == function["source"].split():
                    return code.co_filename, line
    return None


def _is_generated(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(("torch._inductor.runtime.compile_tasks", "inductor_"))
