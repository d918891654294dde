"""Decides where files live and how they are named to users, and writes them atomically."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import TilescopeError
from .ipython import cell_name

ORIGINALS: dict[str, str] = {}  # behind each name that `shown` gave. Reports hold only the names, which can be shared


SCRATCH = "TILESCOPE_SCRATCH"  # in a child process: the folder for its temporary files, which its parent removes
mirror: Path | None = None  # in an isolated run: the folder that stands for `/`, above a copy of the working directory


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A new folder, which is removed on leaving. That of a child which is killed goes with its parent's."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="tilescope-", dir=os.environ.get(SCRATCH))).absolute()
    except OSError as error:
        raise TilescopeError(f"cannot make a temporary folder: {error.strerror}") from None
    owner = os.getpid()
    try:
        yield folder
    finally:
        if os.getpid() == owner:  # and not a fork of it
            remove_tree(folder)


def remove_tree(folder: Path) -> None:
    """Removes a folder of ours with all that it holds, subfolders that lack permissions included."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def cache_dir() -> Path:
    if chosen := os.environ.get("TILESCOPE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilescope"


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Afterwards `path` holds all of `content`, or whatever it held before. A pipe or a device is written into."""
    path, data = Path(path), content.encode() if isinstance(content, str) else content
    try:
        if is_stream(path):
            sys.stdout.flush()
            number = descriptor(path)  # opening it anew would lose its position
            with open(path if number is None else os.dup(number), "wb") as stream:
                stream.write(data)
        else:
            _swap_in(Path(os.path.realpath(path)), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TilescopeError(f"cannot write {shown(path)}: {error.strerror}") from None


def _swap_in(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):  # it is new, or not ours to give away
                before = path.stat()
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
                os.fchown(file.fileno(), before.st_uid, before.st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def create_atomically(path: Path, pieces: Iterable[Any]) -> None:
    """Writes a new file, which has no name until it is whole. So not even a kill leaves a part of it behind."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb"))
            draft = f"/proc/self/fd/{file.fileno()}"
        except OSError:  # some network file systems have no nameless files
            file = stack.enter_context(tempfile.NamedTemporaryFile(prefix=".", suffix=".part", dir=path.parent))  # type: ignore[arg-type]
            draft = str(file.name)
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())
        folder = os.open(path.parent, os.O_RDONLY)
        stack.callback(os.close, folder)
        os.link(draft, path.name, dst_dir_fd=folder)


def require_writable_folder(folder: Path) -> None:
    """Refuses a folder that neither can be written nor made."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise TilescopeError(f"cannot write into {shown(folder)}: {shown(existing)} is no folder that can be written")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or one of our open files, none of which can be replaced."""
    return descriptor(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


def descriptor(path: Path) -> int | None:
    """1 for `/dev/stdout`, and so on: the open file of this process that `path` leads to."""
    for _ in range(40):  # as many links as Linux follows
        if own := re.fullmatch(rf"/proc/{os.getpid()}/fd/(\d+)", f"{os.path.realpath(path.parent)}/{path.name}"):
            return int(own[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def write_json(path: str | Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def digest(value: Any) -> str:
    """A stable hash of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:32]


def nearest(folder: Path, *names: str) -> Path | None:
    """The first folder, from `folder` upwards, that holds one of `names`."""
    return next((up for up in (folder, *folder.parents) if any(os.path.exists(up / name) for name in names)), None)


def within(file: str, folder: Path) -> str | None:
    """The way from `folder` to a file that exists below it."""
    path, folder = Path(file).resolve(), folder.resolve()
    return path.relative_to(folder).as_posix() if os.path.isfile(path) and path.is_relative_to(folder) else None


def in_packages(file: str) -> str | None:
    """An installed file's name, from its package on."""
    installed = re.fullmatch(r".*/(?:site|dist)-packages/(.*)", file)
    return installed[1] if installed else None


def shown(path: str | Path) -> str:
    """`path` as a reader wants it: from the package's name, or from the working directory, where it can be."""
    name = _shortened(str(path))
    if name != str(path):
        ORIGINALS[name] = str(path)
    return name


def unshown(name: str) -> str:
    """The path that `name` was last made from, whatever the working directory was then."""
    return ORIGINALS.get(name, name)


def unmirrored(path: str) -> str:
    """The real file behind one in an isolated run's copy of the working directory."""
    return path if mirror is None else path.removeprefix(str(mirror)) or "/"


def _shortened(text: str) -> str:
    if "site-packages/" in text:
        return text.rpartition("site-packages/")[2]
    if cell := cell_name(text):
        return cell
    text, cwd = unmirrored(text), unmirrored(os.getcwd())
    if os.path.isabs(text) and os.path.commonpath([text, cwd]) != "/":
        return min(os.path.relpath(text, cwd), text, key=lambda spelling: spelling.startswith("../../../"))
    return text
