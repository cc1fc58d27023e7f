"""A versioned ``.npz`` file of a JSON header and arrays of numbers. Reading one executes nothing."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from femhjb.support.arrays import Array
from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError
from femhjb.support.memory import available_memory
from femhjb.support.validation import quoted

__all__ = ["Archive", "opened", "write_archive"]

_FORMAT, _VERSION = "femhjb solution", 1
_MOST_COMPRESSION = 100  # we do not compress, and other programs gain less than this on real data
_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, ArithmeticError, OSError, EOFError, RuntimeError,
    MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def write_archive(path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
    """Write the file whole, under exactly this name, or leave the old one as it was."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name such as 'run.npz', not {quoted(path)}.")
    text = json.dumps({"format": _FORMAT, "version": _VERSION, **header}, allow_nan=False)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=np.bytes_(text), **arrays)
    return Path(os.path.expanduser(path))


class Archive:
    """An open file. What is missing or malformed in it raises an error that `opened` explains."""

    def __init__(self, members: zipfile.ZipFile) -> None:
        self._members = members
        self.header: dict[str, Any] = json.loads(self._read("header").item())

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._members.namelist()

    def array(self, name: str, *shape: int | None, finite: bool = True) -> Array:
        """Numbers of a given shape, in which None stands for any positive length."""
        array = self._read(name)
        wanted = tuple(length or found for length, found in zip(shape, array.shape, strict=True))
        if array.dtype.kind not in "if" or array.shape != wanted or not array.size:
            raise ValueError(f"{name} has the wrong shape or type")
        if finite and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        return array

    def _read(self, name: str) -> Array:
        with self._members.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Archive]:
    """Yield the archive. Whatever goes wrong in reading it, in the block too, becomes an `InputError`."""
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(file := os.path.expanduser(path)):
        raise InputError(f"There is no saved solution '{path}'. Check the name and the working folder.")
    try:
        with zipfile.ZipFile(file) as members:
            size = sum(member.file_size for member in members.infolist())
            limit = min(_MOST_COMPRESSION * os.path.getsize(file), available_memory() // 2)
            if size > limit:
                raise InputError(
                    f"it unpacks to {size:,} bytes, above the limit of {limit:,} that its size and the free "
                    "memory set. It is no saved solution, or needs a larger machine."
                )
            archive = Archive(members)
            if archive.header["format"] != _FORMAT:
                raise ValueError("it has another format")
            if (version := archive.header["version"]) != _VERSION:
                raise InputError(
                    f"it has format version {quoted(version)}, and this release reads version {_VERSION}. "
                    "Upgrade femhjb."
                )
            yield archive
    except InputError as error:
        raise InputError(f"Cannot load '{path}': {error}") from error
    except _DAMAGE as error:
        raise InputError(
            f"Cannot load '{path}': it is damaged, or was not written by solution.save ({error!s:.100}). "
            "Copy it again, or solve and save anew."
        ) from error
