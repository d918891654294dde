"""Isolates a process without namespaces, as in a container: Landlock refuses writes, and seccomp sockets."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import errno
import os
import platform
import shutil
import socket
import struct
from collections.abc import Sequence
from pathlib import Path

from .. import files
from .libc import call

_SYS_CREATE_RULESET, _SYS_ADD_RULE, _SYS_RESTRICT_SELF = 444, 445, 446
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE, _RESOLVE_UNIX = 1 << 1, 0x1FF0, 1 << 13, 1 << 14, 1 << 16
_RIGHTS_SINCE = {_WRITE_FILE: 1, _CHANGE_FOLDER: 1, _REFER: 2, _TRUNCATE: 3, _RESOLVE_UNIX: 9}  # by Landlock's ABI
_SCOPES, _SCOPES_SINCE = 0b11, 6  # abstract sockets and signals

# For each processor: socket, connect, truncate, and the calls that change a mode, an owner, a time or an attribute.
_SYSCALLS = {
    "x86_64": (41, 42, 76, (*range(90, 95), 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452)),
    "aarch64": (198, 203, 45, (5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 88, 452)),
}
_SYS_IO_URING_SETUP = 425
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _ERRNO = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000

_MOST_ENTRIES, _MOST_BYTES = 500, 64 << 20  # of the working directory that are copied; the rest is linked


class Landlock:
    """Restricts this process, and moves it into a copy of its working directory, where it may write."""

    refusal = "it had no network, and could write only by paths relative to the working directory"

    def __init__(self, folder: Path, shared: Sequence[Path]) -> None:
        """`folder` is empty and ours. Writes in `shared` folders are real."""
        self._cwd, self._root, self._temporary = Path.cwd(), folder / "root", folder / "tmp"
        self._temporary.mkdir()
        os.environ["TMPDIR"] = str(self._temporary)
        abi = call("syscall", _SYS_CREATE_RULESET, None, 0, 1)
        call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _restrict_files(abi, [folder, *shared])
        _restrict_calls(abi)
        files.mirror = self._root
        self._copy()

    def reset(self) -> None:
        """Drops all that was written in the copy."""
        if self._state() != self._fresh:
            files.remove_tree(self._root)
            self._copy()
        os.chdir(f"{self._root}{self._cwd}")

    def _copy(self) -> None:
        """The nearest files are copied. All else is a link, which can be read and not written through."""
        Path(f"{self._root}{self._cwd}").mkdir(parents=True)
        entries, size, folders = 0, 0, collections.deque([*self._cwd.parents, self._cwd])
        while folders:
            folder = folders.popleft()
            for entry in _entries(folder):
                copy, inside = Path(f"{self._root}{entry.path}"), folder.is_relative_to(self._cwd)
                with contextlib.suppress(OSError):  # it is on the way to the working directory, or cannot be read
                    fits = inside and entries < _MOST_ENTRIES and not entry.is_symlink()
                    if fits and entry.is_file() and size + entry.stat().st_size <= _MOST_BYTES:
                        shutil.copy(entry, copy)
                        entries, size = entries + 1, size + entry.stat().st_size
                    elif fits and entry.is_dir() and self._is_worth_copying(Path(entry)):
                        copy.mkdir()
                        folders.append(Path(entry))
                        entries += 1
                    else:
                        copy.symlink_to(entry.path)
        self._fresh = self._state()
        os.chdir(f"{self._root}{self._cwd}")

    def _is_worth_copying(self, folder: Path) -> bool:
        hidden, holds_the_copy = folder.name.startswith("."), self._root.is_relative_to(folder)
        return not hidden and not holds_the_copy and len(_entries(folder)) <= _MOST_ENTRIES

    def _state(self) -> list[tuple[str, int]]:
        return [
            (path, os.lstat(path).st_ctime_ns)
            for folder, _, names in os.walk(f"{self._root}{self._cwd}")
            for path in (folder, *(os.path.join(folder, name) for name in names))
        ]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _restrict_files(abi: int, writable: Sequence[Path]) -> None:
    rights = sum(right for right, since in _RIGHTS_SINCE.items() if abi >= since)
    attributes = struct.pack("3Q", rights, 0, _SCOPES if abi >= _SCOPES_SINCE else 0)
    ruleset = call("syscall", _SYS_CREATE_RULESET, attributes, len(attributes), 0)
    # Semaphores and shared tensors are files in /dev/shm.
    allowed = dict.fromkeys([*writable, Path("/dev/shm")], rights)
    allowed |= dict.fromkeys([Path("/dev"), Path("/proc")], _WRITE_FILE)
    for path in filter(Path.exists, allowed):
        descriptor = os.open(path, os.O_PATH)
        call("syscall", _SYS_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed[path], descriptor), 0)
        os.close(descriptor)
    call("syscall", _SYS_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _restrict_calls(abi: int) -> None:
    """Covers what Landlock does not. A change to a file's metadata is skipped, so that copying a file still works."""
    if platform.machine() not in _SYSCALLS:
        raise OSError(errno.ENOSYS, f"no seccomp filter for {platform.machine()}")
    open_socket, connect, truncate, metadata = _SYSCALLS[platform.machine()]
    answers = {**dict.fromkeys(metadata, 0), _SYS_IO_URING_SETUP: errno.ENOSYS}
    for number, right in ((connect, _RESOLVE_UNIX), (truncate, _TRUNCATE)):
        if abi < _RIGHTS_SINCE[right]:
            answers[number] = errno.EACCES
    program = [(_LOAD, 0, 0, 0)]  # the call's number
    for number, answer in answers.items():
        program += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ERRNO | answer)]
    program += [
        (_JUMP_IF_EQUAL, 0, 3, open_socket),
        (_LOAD, 0, 0, 16),  # its first argument
        (_JUMP_IF_EQUAL, 1, 0, socket.AF_UNIX),
        (_RETURN, 0, 0, _ERRNO | errno.EACCES),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
