"""The memory that is left under each kind of limit."""

import subprocess
import sys

import pytest

from femhjb.support import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are those of Linux")


@pytest.mark.parametrize(
    ("membership", "folder", "names", "cache"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current"), "inactive_file"),
        ("0::/", "", ("memory.max", "memory.current"), "inactive_file"),
        (
            "5:cpu:/a\n4:memory:/docker/abc",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "total_inactive_file",
        ),
    ],
)
def test_a_cgroup_leaves_its_limit_less_what_it_cannot_drop(
    membership, folder, names, cache, tmp_path, monkeypatch
):
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / names[0]).write_text("max\n")
    for name, text in zip((*names, "memory.stat"), ("9000", "5000", f"anon 4300\n{cache} 700"), strict=True):
        (tmp_path / folder / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_memory() == 4700


def test_a_limit_on_addresses_counts():
    script = """
import psutil, resource
from femhjb.support.memory import available_memory
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 50_000_000,) * 2)
print(available_memory())
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(5e7, rel=0.1)
