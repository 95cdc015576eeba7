"""Reading JAX's raw trace: which operation ran when, on which device, and for what purpose."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

KERNEL, HALO, REDUCTIONS, TRANSPOSES = "kernel", "halo exchange", "reductions", "transposes"
OUTPUT, WAITING, LOOP, HOST = "output", "waiting", "loop overhead", "host"
WINDOW = "warmed-up steps"

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%?([\w.-]+) = .*? ([a-z][\w-]*)\((.*)$", re.MULTILINE)
# By XLA's name for a message, or the scope that the MPI backend gives it.
_MESSAGES = {
    HALO: ("collective-permute", "all-gather", "mpi_exchange"),
    REDUCTIONS: ("all-reduce", "reduce-scatter", "mpi_reduce"),
    TRANSPOSES: ("all-to-all", "mpi_transpose"),
}
_CALLS = ("PjitFunction(", "ExecuteReplicated", "np.asarray(", "ArrayImpl.copy_to_host")


class Purpose(NamedTuple):
    phase: str
    collective: bool = False


class Event(NamedTuple):
    """Times are nanoseconds since the window opened."""

    start: float
    end: float
    name: str
    phase: str | None = None
    collective: bool = False


class Recording(NamedTuple):
    """One process's part of the window."""

    devices: dict[int, list[Event]]  # operations, by the id of a CPU device or the number of a GPU
    host: list[Event]  # output, waiting and JAX's calls, which hold up all of its devices
    rows: dict[str, list[Event]]  # everything, by the thread or stream that it ran on


def purposes(programs: Iterable[str]) -> dict[tuple[str, str], Purpose]:
    """For each instruction of some compiled programs, by its module's name and its own."""
    found = {}
    for program in programs:
        module = program.split(None, 2)[1].rstrip(",")
        for name, opcode, rest in _INSTRUCTION.findall(program):
            found[module, name] = _purpose(opcode, rest)
    return found


def _purpose(opcode: str, rest: str) -> Purpose:
    scopes = "".join(re.findall(r'op_name="([^"]*)"', rest))
    if opcode in ("while", "conditional", "call") and "small_call" not in rest:
        return Purpose(LOOP)
    for phase, (*opcodes, scope) in _MESSAGES.items():
        if opcode.startswith(tuple(opcodes)) or (opcode == "custom-call" and scope in scopes):
            return Purpose(phase, True)
    return Purpose(HALO if "fill_halo" in scopes else KERNEL)


def read(planes: Iterable[Any], known: Mapping[tuple[str, str], Purpose]) -> Recording:
    """From the planes of a `jax.profiler.ProfileData`."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        raw = [
            (plane.name, f"{line.name.split('/')[0]} {number}", event, dict(event.stats))
            for plane in planes
            for number, line in enumerate(plane.lines)
            if plane.name.startswith("/host:") or line.name.startswith("Stream")
            for event in line.events
        ]
    zero = next(event.start_ns for *_, event, _ in raw if event.name == WINDOW)
    # An operation that hands its work to other threads ends with an event of its own.
    ends = {s.get("_c"): event.start_ns for *_, event, s in raw if event.name.startswith("end: ")}
    ends.pop(None, None)
    recording = Recording({}, [], {})
    for plane, line, event, stats in raw:
        if event.name.startswith("end: ") or not event.duration_ns:
            continue
        gpu = re.match(r"/device:GPU:(\d+)", plane)
        purpose = known.get((stats.get("hlo_module", ""), stats.get("hlo_op", "")))
        if gpu and stats.get("hlo_op", "").startswith("command_buffer"):
            purpose = _in_graph(event.name)
        own = Event(event.start_ns - zero, event.start_ns + event.duration_ns - zero, event.name)
        device = int(gpu[1]) if gpu else stats.get("device_ordinal")
        if purpose and device is not None:
            own = own._replace(phase=purpose.phase, collective=purpose.collective)
            end = max(own.end, ends.get(stats.get("_p"), zero) - zero)
            recording.devices.setdefault(device, []).append(own._replace(end=end))
        elif event.name in (OUTPUT, WAITING) and own.start >= 0:
            recording.host.append(own._replace(phase=event.name))
        elif event.name.startswith(_CALLS):
            recording.host.append(own._replace(phase=HOST))
        row = f"stream of GPU {gpu[1]}: {line}" if gpu else f"host thread, not a device: {line}"
        recording.rows.setdefault(row, []).append(own)
    return recording


def _in_graph(kernel: str) -> Purpose:
    """A CUDA graph hides the instruction, so only the kernel's name is left to go by."""
    if not kernel.startswith("nccl"):
        return Purpose(KERNEL)
    return Purpose(REDUCTIONS if "Reduce" in kernel else HALO, True)
