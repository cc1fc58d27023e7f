"""How much memory this process can still get."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

__all__ = ["available_memory"]

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the limit, the usage, and the entry of memory.stat for cache that can be dropped.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_memory() -> int:
    """In bytes, the least that is left of the host's memory, of ``ulimit -v``, and of a container's limit."""
    left = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            left.append(limit - process.memory_info().vms)
        with suppress(OSError):
            left += _left_in_cgroups()
    return max(0, int(min(left)))


def _left_in_cgroups() -> Iterator[int]:
    """The limits of the process's group and of each group above it all apply."""
    for line in _MEMBERSHIPS.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _FILES:
            continue
        (limit, usage, cache), group = _FILES[controller], PurePosixPath(name.lstrip("/"))
        for folder in (_CGROUPS / controller / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # a group with no limit has no such file, or "max" in it
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield left + int(counts.get(cache, 0))
