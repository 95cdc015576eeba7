"""The cores and the memory that this process may use."""

import os
from pathlib import Path
from typing import Any


def cores() -> int:
    """Threads for this process: `OMP_NUM_THREADS` if it is set, else its CPU affinity."""
    if setting := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip():
        if not setting.isdigit() or int(setting) < 1:
            raise ValueError(f"OMP_NUM_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    return len(affinity()) or os.cpu_count() or 1


def affinity() -> tuple[int, ...]:
    """The cores that this process may run on; none where the system has no such notion."""
    return tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else ()


def host_memory(blocks_on_host: int, blocks_here: int) -> int:
    """Bytes for each block of this process, within the machine and the job's control group."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // blocks_on_host]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, name = line.split(":", 2)
        group, root = Path(name.lstrip("/")), Path("/sys/fs/cgroup", controllers)
        for folder in (group, *group.parents):
            for file in (root / folder / "memory.max", root / folder / "memory.limit_in_bytes"):
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text) // blocks_here)
    return min(limits)


def device_memory(device: Any) -> int | None:
    """Bytes that JAX may take on an accelerator; None for a device that uses the host's."""
    return (device.memory_stats() or {}).get("bytes_limit") if device.platform != "cpu" else None
