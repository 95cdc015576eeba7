"""Shares the tasks of a kernel out among threads, in native code.

Starting a thread takes as long as a stage of a small grid. So a helper that has run out of tasks
lingers for about a millisecond in case another kernel comes, and only then ends. Helpers inherit
their creator's CPU affinity and floating-point mode. Several devices can call at once: each takes
the helpers that are free, and starts more if need be.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from fluidshard.stencil.arithmetic import call
from fluidshard.stencil.builder import INDEX, INT, POINTER, VOID, Builder
from fluidshard.stencil.cpu.machine import load

_ENTRY = "fluidshard_share_out"
_SLOTS, _SLOT_BYTES = 1024, 64
_EMPTY, _WAITING = INDEX(0), INDEX(1)  # any other value of a helper's slot is its job's address
_LINGER = 4000  # yields
_FUNCTION, _ARGUMENT, _TASKS, _NEXT_TASK, _NEXT_THREAD, _FINISHED, _HELPERS = range(0, 56, 8)


def share_out(b: Builder, task: Any, argument: Any, tasks: int, threads: int) -> None:
    """Emit calls of `task(argument, number, thread)` for every number below `tasks`."""
    _install()
    call(b, _ENTRY, VOID, task, argument, INDEX(tasks), INDEX(threads))


@functools.cache
def _install() -> None:
    module = ir.Module()
    work = _emit_work(module)
    _emit_entry(module, work, _emit_helper(module, work))
    llvm.add_symbol(_ENTRY, load(str(module), _ENTRY))


def _count(b: Builder, job: Any, counter: int) -> Any:
    return b.atomic_rmw("add", b.at(job, counter), INDEX(1), "acq_rel")


def _swap(b: Builder, slot: Any, expected: Any, new: Any) -> Any:
    return b.extract_value(b.cmpxchg(slot, expected, new, "acq_rel", "acquire"), 1)


def _peek(b: Builder, address: Any) -> Any:
    return b.load_atomic(address, "acquire", 8, typ=INDEX)


def _emit_work(module: Any) -> Any:
    b = Builder.define(module, "work", [POINTER])
    (job,) = b.function.args
    thread = _count(b, job, _NEXT_THREAD)
    task = b.read(ir.FunctionType(VOID, [POINTER, INDEX, INDEX]).as_pointer(), job, _FUNCTION)
    with b.forever():
        number = _count(b, job, _NEXT_TASK)
        with b.if_then(b.not_(b.less(number, b.read(INDEX, job, _TASKS)))):
            b.ret_void()
        b.call(task, [b.read(POINTER, job, _ARGUMENT), number, thread])
    return b.function


def _emit_helper(module: Any, work: Any) -> Any:
    b = Builder.define(module, "helper", [POINTER], POINTER)
    (slot,) = b.function.args
    with b.forever() as again:
        job = b.inttoptr(_peek(b, slot), POINTER)
        b.call(work, [job])
        b.atomic_rmw("xchg", slot, _WAITING, "release")
        _count(b, job, _FINISHED)
        with b.loop(0, _LINGER):
            with b.if_then(b.icmp_signed("!=", _peek(b, slot), _WAITING)):
                b.branch(again)
            call(b, "sched_yield", INT)
        with b.if_then(_swap(b, slot, _WAITING, _EMPTY)):
            b.ret(POINTER(None))
    return b.function


def _emit_entry(module: Any, work: Any, helper: Any) -> None:
    slots = ir.GlobalVariable(module, ir.ArrayType(INDEX, _SLOTS * _SLOT_BYTES // 8), "slots")
    slots.initializer, slots.align = slots.value_type(None), _SLOT_BYTES
    slots.type = POINTER
    b = Builder.define(module, _ENTRY, [POINTER, POINTER, INDEX, INDEX])
    *arguments, threads = b.function.args
    job, handle, ready = b.reserve(56), b.reserve(8), b.append_basic_block()
    for i, value in enumerate([*arguments, *[INDEX(0)] * 4]):
        b.write(value, job, 8 * i)
    address = b.ptrtoint(job, INDEX)
    with b.loop(0, _SLOTS) as i:
        slot = b.at(slots, (i, _SLOT_BYTES))
        with b.if_then(b.less(threads, b.total(b.read(INDEX, job, _HELPERS), 2))):
            b.branch(ready)
        with b.if_else(_swap(b, slot, _WAITING, address)) as (woken, otherwise):
            with woken:
                _count(b, job, _HELPERS)
            with otherwise, b.if_then(_swap(b, slot, _EMPTY, address)):
                status = call(b, "pthread_create", INT, handle, POINTER(None), helper, slot)
                with b.if_then(b.icmp_signed("!=", status, INT(0))):
                    b.atomic_rmw("xchg", slot, _EMPTY, "release")
                    b.branch(ready)
                call(b, "pthread_detach", INT, b.read(INDEX, handle, 0))
                _count(b, job, _HELPERS)
    b.branch(ready)
    b.position_at_end(ready)
    b.call(work, [job])
    with b.forever():
        helpers = b.read(INDEX, job, _HELPERS)
        with b.if_then(b.icmp_signed("==", _peek(b, b.at(job, _FINISHED)), helpers)):
            b.ret_void()
        call(b, "sched_yield", INT)
