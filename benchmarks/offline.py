"""Compiling a whole step for H100s on a machine that has none, and reading what came out.

It needs JAX's CUDA plugin, whose wheels bring `ptxas`. Import this before JAX.
"""

import functools
import importlib.util
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
from jax.experimental import topologies
from jax.sharding import NamedSharding, SingleDeviceSharding

import fluidshard as fs
from fluidshard import compilation, memory
from fluidshard.domain import Setup
from fluidshard.parallel.mesh import STACKED
from fluidshard.stencil.gpu.launch import TARGET
from fluidshard.stepper import stepper

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "H100"
"""


def cards(count):
    """A backend on so many H100s, which can only be compiled for."""
    layout = f"1x1x{count}"
    found = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=layout)
    return fs.ShardMap(found.devices)


@functools.cache
def assembled(ptx):
    """The registers that a kernel takes on an H100, and the bytes that it spills."""
    wheels = importlib.util.find_spec("nvidia").submodule_search_locations
    bundled = (path for folder in wheels for path in Path(folder).glob("*/bin/ptxas"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [next(bundled, shutil.which("ptxas")), "-v", "-arch=sm_90", "kernel.ptx"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return tuple(int(re.search(rf"(\d+) {w}", log)[1]) for w in ("registers", "bytes spill stores"))


def inspect(model, care=False):
    """Facts about the compiled time loop, per step and device. With `care`, that loop's kernels."""
    engine = stepper(Setup.of(model))
    layout, program = engine.layout, engine.program
    sharding, place = SingleDeviceSharding(engine.device), engine.place_of(0)
    if layout.count > 1:
        sharding = NamedSharding(model.parallel.mesh(layout), STACKED)
        place = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((layout.count * len(a),), a.dtype, sharding=sharding),
            place,
        )
    phases = compilation.compiled(engine, place._replace(tables={}), layout.count, sharding, care)
    loop = phases.mend if care else phases.advance
    text, cells = loop.as_text(), math.prod(layout.capacity)
    lines = [line for line in text.splitlines() if f'"{TARGET}"' in line]
    sources = {re.search(r'kernel_data = "(.*?)", grid_x', line)[1] for line in lines}
    kernels = [assembled(source.replace("\\0A", "\n")) for source in sources]
    operations = re.findall(r" = (\S+?(?:, \S+?)*) ([a-z-]+)\(", text)
    block = "[" + ",".join(map(str, program.frame.shape(len(model.physics.fields)))) + "]"
    held, item = loop.memory_analysis(), program.dtype.itemsize
    halos = sum(
        2 * item * math.prod(program.frame.size) // program.frame.size[copy.axis]
        for halo in engine.step.halos
        for copy in halo.copies
    ) + 4 * sum(sum(halo.message_bytes()) for halo in engine.step.halos)
    stages = program.schedules[: len(model.integrator.stages)]
    taken = held.argument_size_in_bytes + held.output_size_in_bytes - held.alias_size_in_bytes
    state = cells * item * len(model.physics.fields)
    steps = 2  # in one turn of the loop
    counts = Counter(op.removesuffix("-start") for _, op in operations)
    return {
        "launches": len(lines) / steps,
        "registers": max(registers for registers, _ in kernels),
        "spills": sum(spilled for _, spilled in kernels),
        "traffic": (sum(schedule.traffic() for schedule in stages) + halos) / cells,
        "memory": (state + taken + held.temp_size_in_bytes) / cells,
        "estimate": memory.marching(engine) / cells,
        "copies": sum(block in shape and op in ("copy", "fusion") for shape, op in operations),
        "permutes": counts["collective-permute"] / steps,
        "reductions": counts["all-reduce"] / steps,
        "gathers": counts["all-gather"] + counts["all-to-all"],
        "counted loop": '"known_trip_count"' in text,
    }
