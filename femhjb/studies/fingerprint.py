"""A digest of Python values, functions included, that changes whenever what they compute may change."""

import dis
import hashlib
import importlib.util
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

__all__ = ["fingerprint"]

_BOOKKEEPING = {"__dict__", "__weakref__", "_abc_impl", "__slotnames__", "__dataclass_fields__"}


def fingerprint(value: Any) -> str | None:
    """A hex digest, or None if some part of the value cannot be seen into.

    A function counts with its code, defaults and closure, and the globals that it names. What belongs to
    an installed library counts by its name and the library's version.
    """
    digest = hashlib.sha256()
    try:
        _Describer(types.SimpleNamespace(write=digest.update)).dump(value)
    except Exception:  # an object's own __reduce__ may raise anything
        return None
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Walks a value as pickle does, but spells out what pickle would only name. Nothing reads this back."""

    def __init__(self, sink: Any) -> None:
        super().__init__(sink, protocol=4)
        self.fast = True  # equal values then give equal bytes, whether or not they are one object
        self._seen: list[Any] = []

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return type(value), sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, _slots(value)
        if isinstance(value, property):
            return "property", value.fget
        if isinstance(value, cached_property):
            return "cached_property", value.func
        if isinstance(value, types.ModuleType) or callable(value) or isinstance(value, classmethod):
            return _library_name(value) or self._contents(value)
        return None

    def _contents(self, value: Any) -> Any:
        if (earlier := next((i for i, seen in enumerate(self._seen) if seen is value), None)) is not None:
            return "again", earlier
        if isinstance(value, types.ModuleType | type | types.FunctionType):
            self._seen.append(value)
        if isinstance(value, types.ModuleType):
            return "module", {name: part for name, part in vars(value).items() if not name.startswith("__")}
        if isinstance(value, type) and value.__module__ != "builtins":
            return value.__bases__, {
                name: part for name, part in vars(value).items() if name not in _BOOKKEEPING
            }
        if isinstance(value, types.FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, defaults, cells, vars(value), dict(_globals(value.__code__, value))
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.BuiltinFunctionType) and isinstance(value.__self__, types.ModuleType):
            raise TypeError("compiled code that belongs to no installed library")
        if hasattr(value, "__wrapped__") and _library_name(type(value)):
            return type(value), value.__wrapped__
        return None


def _slots(code: types.CodeType) -> tuple[Any, ...]:
    return code.co_varnames, code.co_argcount, code.co_kwonlyargcount


def _globals(code: types.CodeType, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that the code reads, and the versions of the libraries that it imports."""
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if isinstance(name, types.CodeType):
            yield from _globals(name, function)
        elif instruction.opname == "IMPORT_NAME":
            if not (version := _version(name.partition(".")[0])):
                raise TypeError("an import of code that may change")
            yield f"import {name}", version
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if name in function.__globals__:
                yield name, function.__globals__[name]
            elif name in ("eval", "exec", "globals", "open", "__import__"):
                raise TypeError("a read of what the code does not name")


def _library_name(value: Any) -> str | None:
    """The name and the version, if this is an installed library's module or a named member of one."""
    if isinstance(value, types.ModuleType):
        module, name = value.__name__, ""
    else:
        module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
        if getattr(sys.modules.get(module), name, None) is not value:
            return None
    version = _version(module.partition(".")[0])
    return version and f"{module}.{name} {version}"


@cache
def _version(package: str) -> str | None:
    if package == "__main__":
        return None
    if package == "femhjb":
        return metadata.version(package)
    loaded = sys.modules.get(package)
    spec = getattr(loaded, "__spec__", None) if loaded or not package else importlib.util.find_spec(package)
    source = Path(spec.origin or "") if spec else Path()
    if package in sys.stdlib_module_names:  # unless a user's own file has such a name
        own = source.suffix == ".py" and not source.is_relative_to(Path(dis.__file__).parent)
        return None if own else sys.version
    homes = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    if any(source.is_relative_to(home) for home in homes):
        return str(source.stat().st_mtime_ns)  # renewed by each installation
    return None
