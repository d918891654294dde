"""Isolates a process with namespaces: it gets a copy-on-write view of every file, and a network of its own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import socket
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from ..files import remove_tree
from .libc import call

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE, _MNT_DETACH = 0x1000, 0x4000, 0x40000, 2
_SYS_MOUNT_SETATTR, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, 0x8000, 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")  # they hold no files of the user's, and CUDA needs them as they are
_LARGEST_COPY = 1 << 20


class Overlay:
    """Moves this process, which must have a single thread, into new namespaces and under a new root.

    The kernel refuses an overlay of a folder that has a mount below it. Such folders, from `/` on, are therefore
    rebuilt as a skeleton, in which each of their other subfolders is an overlay of the real one.
    """

    refusal = "it had no network, and a copy-on-write view of the files"

    def __init__(self, folder: Path, shared: Sequence[Path]) -> None:
        """`folder` is empty and ours. Writes in `shared` folders are real."""
        self._cwd = os.getcwd()
        # An overlay cannot copy up a folder of another owner. So one starts at the last such folder on these paths.
        foreign = {_last_foreign(path) for path in (Path.home().resolve(), Path.cwd())}
        _enter_namespaces()
        self._real = f"/proc/self/fd/{os.open('/', os.O_PATH)}"  # it still leads to the real files after the chroot
        self._folder, self._root = f"{self._real}{folder}", str(folder / "root")
        self._shared = {*_KERNEL_FOLDERS, *map(str, shared)}
        self._mount_points = {mount.mountpoint for mount in psutil.disk_partitions(all=True)}
        self._layers: dict[str, Path] = {}  # for each overlay, the folder that holds what was written
        self._skeleton: dict[str, set[tuple[str, int]]] = {}
        self._mounts = {*self._shared, *filter(os.path.isdir, ["/dev/shm"])}
        try:
            self._overlay(tempfile.mkdtemp(dir=folder), tempfile.mkdtemp(dir=folder))
        except OSError:  # a container's own overlay, or NFS, cannot hold an overlay's writes
            call("mount", "tmpfs", str(folder), "tmpfs", 0, "size=25%")
        os.mkdir(self._root)
        self._rebuild("/")
        self._mounts |= foreign - self._skeleton.keys()
        for name in sorted(self._mounts):
            self._mount(name)
        os.chroot(self._root)
        self._root = ""
        self._skeleton = {name: self._state(name) for name in self._skeleton}
        os.chdir(self._cwd)

    def reset(self) -> None:
        """Drops all that was written."""
        for name in [name for name, state in self._skeleton.items() if self._state(name) != state]:
            for path in (Path(path) for path, _ in self._state(name)):
                remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            self._rebuild(name)
            self._skeleton[name] = self._state(name)
        written = [name for name, layer in self._layers.items() if os.listdir(layer / "upper")]
        stale = sorted(name for name in self._mounts if any(Path(name).is_relative_to(top) for top in written))
        for name in reversed(stale):
            with contextlib.suppress(OSError):  # the script has removed a folder above it
                call("umount2", name, _MNT_DETACH)
        for name in stale:
            if name in self._layers:
                remove_tree(self._layers.pop(name))
            self._mount(name)
        os.chdir(self._cwd)

    def _state(self, folder: str) -> set[tuple[str, int]]:
        """The entries of a skeleton folder that a script can change, each with the time of its last change."""
        fixed = self._mounts | self._skeleton.keys()
        entries = (entry for entry in os.scandir(folder) if entry.path not in fixed)
        return {(entry.path, entry.stat(follow_symlinks=False).st_ctime_ns) for entry in entries}

    def _rebuild(self, folder: str) -> None:
        """Adds what the skeleton lacks of a real folder. Sockets, pipes and what we cannot read stay out."""
        self._skeleton[folder] = set()
        for entry in os.scandir(f"{self._real}{folder}"):
            name = os.path.join(folder, entry.name)
            if os.path.lexists(copy := f"{self._root}{name}"):
                continue
            with contextlib.suppress(OSError):
                if entry.is_symlink() or (entry.is_file() and entry.stat().st_size <= _LARGEST_COPY):
                    shutil.copy2(entry, copy, follow_symlinks=False)
                elif entry.is_dir() or entry.is_file():
                    os.mkdir(copy) if entry.is_dir() else Path(copy).touch()
                    if name not in self._shared and any(point.startswith(f"{name}/") for point in self._mount_points):
                        self._rebuild(name)
                    elif self._root:  # what has appeared since the start stays empty
                        self._mounts.add(name)

    def _mount(self, name: str) -> None:
        source, target = f"{self._real}{name}", f"{self._root}{name}"
        if name in self._shared:
            call("mount", source, target, None, _MS_BIND | _MS_REC * (name in _KERNEL_FOLDERS), None)
            return
        try:
            self._layers[name] = self._overlay(source, target)
        except OSError:  # a large file, or a file system that takes no overlay
            if os.access(source, os.R_OK):
                call("mount", source, target, None, _MS_BIND | _MS_REC, None)
                attributes = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
                call("syscall", _SYS_MOUNT_SETATTR, -1, target, _AT_RECURSIVE, attributes, len(attributes))

    def _overlay(self, lower: str, target: str) -> Path:
        layer = Path(tempfile.mkdtemp(dir=self._folder))
        (layer / "upper").mkdir()
        (layer / "work").mkdir()
        with contextlib.ExitStack() as stack:
            options = ["userxattr", "volatile"]
            for role, path in (("lowerdir", lower), ("upperdir", layer / "upper"), ("workdir", layer / "work")):
                stack.callback(os.close, descriptor := os.open(path, os.O_PATH))
                options.append(f"{role}=/proc/self/fd/{descriptor}")  # a name might hold a comma or a colon
            call("mount", "overlay", target, "overlay", 0, ",".join(options))
        return layer


def _last_foreign(path: Path) -> str:
    ours = os.geteuid(), os.getegid()
    folders = (folder for folder in (path, *path.parents) if os.path.isdir(folder))
    return next((str(folder) for folder in folders if (folder.stat().st_uid, folder.stat().st_gid) != ours), "/")


def _enter_namespaces() -> None:
    """Root may need no user namespace, and without one it keeps its access to other users' files."""
    user, group, wanted = os.geteuid(), os.getegid(), _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK
    try:
        call("unshare", wanted)
    except PermissionError:
        call("unshare", wanted | _NEW_USER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None)
    with socket.socket() as control:  # a script may talk to itself, as torch.distributed does
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
