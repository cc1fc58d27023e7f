"""A versioned ``.npz`` file of a JSON header and arrays of numbers. Reading one executes nothing."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from femhjb.support.arrays import Array
from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError
from femhjb.support.memory import available_memory
from femhjb.support.validation import existing_file, output_path, quoted

__all__ = ["Archive", "opened", "write_archive"]

_FORMAT, _VERSION = "femhjb solution", 2
_MOST_COMPRESSION = 100  # we do not compress, and other programs gain less than this on real data
_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, ArithmeticError, OSError, EOFError, RuntimeError,
    MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def write_archive(path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
    """Write the file whole, under exactly this name, or leave the old one as it was."""
    path = output_path(path)
    text = json.dumps({"format": _FORMAT, "version": _VERSION, **header}, allow_nan=False)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=np.bytes_(text), **arrays)
    return path


class Archive(np.lib.npyio.NpzFile):
    """An open file. What is missing or malformed in it raises an error that `opened` explains."""

    zip: zipfile.ZipFile

    @cached_property
    def header(self) -> dict[str, Any]:
        return json.loads(self["header"].item())

    def array(self, name: str, *shape: int | None, finite: bool = True) -> Array:
        """Numbers of a given shape, in which None stands for any positive length."""
        array = self[name]
        wanted = tuple(length or found for length, found in zip(shape, array.shape, strict=True))
        if array.dtype.kind not in "if" or array.shape != wanted or not array.size:
            raise ValueError(f"{name} has the wrong shape or type")
        if finite and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        return array


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Archive]:
    """Yield the archive. Whatever goes wrong in reading it, in the block too, becomes an `InputError`."""
    file = existing_file("saved solution", path)
    try:
        with file.open("rb") as stream, Archive(stream, allow_pickle=False) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())
            limit = min(_MOST_COMPRESSION * file.stat().st_size, available_memory() // 2)
            if size > limit:
                raise InputError(
                    f"it unpacks to {size:,} bytes, above the limit of {limit:,} that its size and the free "
                    "memory set. It is no saved solution, or needs a larger machine."
                )
            if archive.header["format"] != _FORMAT:
                raise ValueError("it has another format")
            if (version := archive.header["version"]) not in range(1, _VERSION + 1):
                raise InputError(
                    f"it has format version {quoted(version)}, and this release reads up to {_VERSION}. "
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
