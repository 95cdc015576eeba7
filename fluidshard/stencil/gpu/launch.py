"""A kernel as the code of one thread, its PTX, and its launch on XLA's stream."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import llvmlite.binding as llvm
from llvmlite import ir

from fluidshard import cache
from fluidshard.stencil.arithmetic import call
from fluidshard.stencil.builder import INT, Builder

TARGET = "__gpu$xla.gpu.ptx"  # XLA's own, but not public; `check` guards its use
OLDEST = 7.0  # the compute capability of the PTX. The driver assembles it for the card at hand.
_GLOBAL = ir.PointerType(addrspace=1)


class Buffer:
    """An array as a thread sees it. Offsets are in bytes, and are terms of `Builder.total`."""

    def __init__(self, builder: Builder, pointer: Any) -> None:
        self.b, self.pointer = builder, pointer

    def address(self, width: int, *offset: Any) -> Any:
        return self.b.at(self.pointer, *offset)

    def load(self, kind: Any, width: int, *offset: Any) -> Any:
        return self.b.load(self.address(width, *offset), typ=kind, align=width)

    def store(self, value: Any, width: int, *offset: Any) -> None:
        self.b.store(value, self.address(width, *offset), align=width)


@dataclass(frozen=True, eq=False)
class Launch:
    """`groups` times `threads` calls of `emit(builder, buffers, group, thread)`, in any order.

    The buffers are the operands, then the results that are not operands as well.
    """

    name: str
    emit: Callable[[Builder, list[Buffer], Any, Any], None]
    groups: int
    threads: int


def on_card(
    launch: Launch, operands: Sequence[jax.Array], results: Sequence[Any], lent: Mapping[int, int]
) -> Sequence[jax.Array]:
    """`lent` maps operands to the results that are written over them."""
    if launch.groups >= 2**31:
        raise ValueError(f"a kernel of {launch.groups} thread blocks is too large to launch")
    unused = tuple(len(operands) + result for result in lent.values())
    code = ptx(launch, len(operands) + len(results), unused)
    quoted = code.replace("\\", "\\5C").replace('"', "\\22").replace("\n", "\\0A")
    settings = {
        "name": f'"{launch.name}"',
        "kernel_type": '"ptx"',
        "kernel_data": f'"{quoted}"',
        **{
            f"grid_{axis}": f"{n} : i32"
            for axis, n in zip("xyz", (launch.groups, 1, 1), strict=True)
        },
        **{
            f"block_{axis}": f"{n} : i32"
            for axis, n in zip("xyz", (launch.threads, 1, 1), strict=True)
        },
        "shared_mem_bytes": "0 : i32",
    }
    return jax.ffi.ffi_call(
        TARGET,
        results,
        input_output_aliases=dict(lent),
        custom_call_api_version=2,
        legacy_backend_config="{" + ", ".join(f"{k} = {v}" for k, v in settings.items()) + "}",
        vmap_method="sequential",
    )(*operands)


@functools.lru_cache(maxsize=256)
def ptx(launch: Launch, pointers: int, unused: tuple[int, ...]) -> str:
    """XLA passes a pointer for each operand and each result, even where two are the same."""
    module = ir.Module()
    module.triple = "nvptx64-nvidia-cuda"
    b = Builder.define(module, launch.name, [_GLOBAL] * pointers)
    b.function.calling_convention = "ptx_kernel"
    used = [pointer for i, pointer in enumerate(b.function.args) if i not in unused]
    for pointer in used:
        pointer.add_attribute("noalias")  # no buffer that is written is given twice
    group, thread = (call(b, f"llvm.nvvm.read.ptx.sreg.{n}.x", INT) for n in ("ctaid", "tid"))
    launch.emit(b, [Buffer(b, pointer) for pointer in used], group, thread)
    b.ret_void()
    # llvmlite has no way to write an attribute of this form.
    head, brace, body = str(module).partition("\n{")
    source = f'{head} "nvvm.maxntid"="{launch.threads}"{brace}{body}'
    key = hashlib.sha256(repr((source, llvm.llvm_version_info)).encode()).hexdigest()[:32]
    if (code := cache.read(key)) is None:
        cache.write(key, code := _machine().emit_assembly(llvm.parse_assembly(source)).encode())
    return code.decode()


@functools.cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(f"sm_{round(10 * OLDEST)}", opt=2, codemodel="default")
