"""What a measurement ran on."""

import math
import platform
import re
import socket
from pathlib import Path
from typing import Any

from fluidshard.domain import Domain
from fluidshard.parallel import binding, resources


def survey(domain: Domain, threads: int = 1) -> dict[str, Any]:
    """`crowded` is whether workers had to share cores or GPUs. All processes call this."""
    device = next(iter(domain.backend.devices(domain.layout).values()))
    on_cpu, host = device.platform == "cpu", socket.gethostname()
    mine = resources.affinity() if on_cpu else binding.usable_gpus()
    everyone = domain.backend.share((host, mine))
    units = len({(name, unit) for name, each in everyone for unit in each})
    return {
        "platform": device.platform,
        "hardware": _processor() if on_cpu else device.device_kind,
        "nodes": len({name for name, _ in everyone}),
        "cores": units if on_cpu else None,
        "crowded": domain.layout.count * (threads if on_cpu else 1) > (units or math.inf),
    }


def _processor() -> str:
    facts = Path("/proc/cpuinfo")
    match = facts.exists() and re.search(r"model name\s*: (.*)", facts.read_text())
    return match[1] if match else platform.processor() or platform.machine()
