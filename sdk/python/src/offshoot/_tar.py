"""Folders of this machine as tars, and back."""

from __future__ import annotations

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from .errors import OffshootError

CHUNK = 1 << 20


class Entry(NamedTuple):
    header: tarfile.TarInfo
    source: Path | bytes

    @classmethod
    def of_path(cls, name: str, path: Path) -> Entry | None:
        """A link stays a link. Returns None for a socket, a pipe or a device."""
        found, header = path.lstat(), tarfile.TarInfo(name)
        header.mode, header.mtime = stat.S_IMODE(found.st_mode), max(int(found.st_mtime), 0)
        if stat.S_ISLNK(found.st_mode):
            header.type, header.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif stat.S_ISDIR(found.st_mode):
            header.type = tarfile.DIRTYPE
        elif stat.S_ISREG(found.st_mode):
            header.size = found.st_size
        else:
            return None
        return cls(header, path)

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> Entry:
        header = tarfile.TarInfo(name)
        header.size = len(data)
        return cls(header, data)

    def contents(self) -> Iterator[bytes]:
        """Yields exactly the bytes that the header announces."""
        left, source = self.header.size, self.source
        if not left:
            return
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            while left:
                piece = file.read(min(left, CHUNK))
                if not piece:
                    raise OffshootError(f"{self.header.name} shrank while it was read")
                left -= len(piece)
                yield piece


def walk(
    folder: Path, skips: Callable[[str], bool] = lambda _: False, prefix: str = ""
) -> Iterator[Entry]:
    """Yields what is in a folder by name, each folder before its contents."""
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        entry = None if skips(name) else Entry.of_path(name, path)
        if entry is not None:
            yield entry
            if entry.header.isdir():
                yield from walk(path, skips, f"{name}/")


def pack(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Yields a tar in pieces of about `CHUNK` bytes."""
    buffer = bytearray()
    for entry in entries:
        buffer += entry.header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
        for piece in entry.contents():
            buffer += piece
            if len(buffer) >= CHUNK:
                yield bytes(buffer)
                buffer.clear()
        buffer += bytes(-entry.header.size % tarfile.BLOCKSIZE)
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def unpack(tar: IO[bytes], folder: Path) -> None:
    """Unpacks the contents of a guest's tar of one folder. It writes through no link.

    `tarfile`'s own filters either follow links, or refuse those that every virtualenv has.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=tar, mode="r:", encoding="utf-8") as archive:
        for member in archive:
            names = member.name.split("/")[1:]
            if any(name in ("", ".", "..") or Path(name).name != name for name in names):
                raise OffshootError(f"{member.name!r} would lead out of {folder}")
            if member.issparse():
                raise OffshootError(f"{member.name!r} is a sparse entry, which no agent sends")
            if member.isdir() and names:
                _enter(folder, names).chmod(member.mode & 0o777 | stat.S_IRWXU)
            elif (member.isreg() or member.issym()) and names:
                _replace(_enter(folder, names[:-1]) / names[-1], member, archive)


def _enter(folder: Path, names: list[str]) -> Path:
    for name in names:
        folder /= name
        with suppress(FileExistsError):
            folder.mkdir()
        if not stat.S_ISDIR(folder.lstat().st_mode):
            raise NotADirectoryError(f"{folder} is not a folder")
    return folder


def _replace(path: Path, member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
    partial = path.with_name(f".offshoot-{os.urandom(8).hex()}")
    try:
        data = archive.extractfile(member) if member.isreg() else None
        if data is None:
            partial.symlink_to(member.linkname)
        else:
            with partial.open("xb") as file:
                shutil.copyfileobj(data, file, CHUNK)
            partial.chmod(member.mode & 0o777)
            os.utime(partial, (member.mtime, member.mtime))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
