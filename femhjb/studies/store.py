"""A folder of finished rows: one JSON file each, named by the fingerprint of what was asked."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError
from femhjb.support.validation import quoted

__all__ = ["Store"]

_FORMAT = 1


class Store:
    """Keeps dicts of numbers, text, NumPy arrays, and lists, tuples and dicts of these."""

    def __init__(self, folder: Any) -> None:
        try:
            self._folder = Path(os.path.expanduser(folder)).absolute()
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"store must be a writable folder, not {quoted(folder)}: {error}.") from error

    def read(self, key: str) -> dict[str, Any] | None:
        """The results kept under a key, or None if there are none or their file is damaged."""
        try:
            record = json.loads((self._folder / f"{key}.json").read_bytes())
            return (
                _decoded(record["results"]) if (record["format"], record["key"]) == (_FORMAT, key) else None
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def write(self, key: str, results: dict[str, Any]) -> None:
        """Keep results, unless they hold something that would not come back the same."""
        try:
            text = json.dumps({"format": _FORMAT, "key": key, "results": _encoded(results)})
        except TypeError:
            return
        with replacing(self._folder / f"{key}.json") as draft:
            draft.write_text(text, encoding="utf-8")


def _encoded(value: Any) -> Any:
    """JSON data, in which each container is an object that names its kind."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and not np.ma.isMA(value):
        return {"numpy": [value.dtype.name, value.shape, value.ravel().tolist()]}
    if type(value) is dict:
        return {"dict": [_encoded(pair) for pair in value.items()]}
    if type(value) in (list, tuple):
        return {type(value).__name__: [_encoded(entry) for entry in value]}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(type(value))


def _decoded(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    ((kind, entries),) = data.items()
    if kind == "numpy":
        dtype, shape, numbers = entries
        return np.array(numbers, dtype).reshape(shape)[()]
    return {"dict": dict, "list": list, "tuple": tuple}[kind](map(_decoded, entries))
