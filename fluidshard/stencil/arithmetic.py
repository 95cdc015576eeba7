"""The graph's operations as LLVM instructions on vectors.

Nothing here is fast-math and nothing fuses a multiply with an add, so a cell gets the same bits
in any lane of any vector width. `min` and `max` are the hardware's, and may drop a NaN operand.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil"}
_C_LIBRARY = {"exp", "exp2", "expm1", "log", "log1p", "pow", "cbrt", "erf", "erfc", "atan2"}
_C_LIBRARY |= {f"{a}{f}{h}" for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h")}

# The kinds of NumPy dtype on which each operation can be emitted.
OPERATIONS = (
    dict.fromkeys(["select_n", "convert_element_type"], "fib")
    | dict.fromkeys(["add", "sub", "mul", "neg", "min", "max", *_COMPARISONS], "fi")
    | dict.fromkeys(["and", "or", "xor", "not"], "ib")
    | dict.fromkeys(["div", "rsqrt", "sign", "is_finite", "logistic"], "f")
    | dict.fromkeys([*_INTRINSICS, *_C_LIBRARY], "f")
)


def element(dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return {4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an intrinsic or a function of the C library, declaring it if need be."""
    module = builder.module
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), args)


def suffix(vector: Any) -> str:
    """How the names of intrinsics spell a vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


class Arithmetic:
    """Emits operations on vectors of `lanes` values."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def vector(self, dtype: np.dtype) -> Any:
        return ir.VectorType(element(dtype), self.lanes)

    def constant(self, value: Any, dtype: np.dtype) -> Any:
        return self.vector(dtype)([float(value) if dtype.kind == "f" else int(value)] * self.lanes)

    def splat(self, scalar: Any) -> Any:
        b, index = self.builder, ir.IntType(32)
        first = b.insert_element(ir.VectorType(scalar.type, self.lanes)(None), scalar, index(0))
        return b.shuffle_vector(first, first, ir.VectorType(index, self.lanes)(None))

    def convert(self, x: Any, source: np.dtype, target: np.dtype) -> Any:
        b, wider = self.builder, target.itemsize > source.itemsize
        if target.kind == "b":
            return self.compare("ne", source, x, self.constant(0, source))
        cast = {
            "ff": b.fpext if wider else b.fptrunc,
            "ii": b.sext if wider else b.trunc,
            "fi": b.fptosi,
            "if": b.sitofp,
            "bf": b.uitofp,
            "bi": b.zext,
        }[source.kind + target.kind]
        return cast(x, self.vector(target))

    def compare(self, op: str, dtype: np.dtype, x: Any, y: Any) -> Any:
        b = self.builder
        real = b.fcmp_unordered if op == "ne" else b.fcmp_ordered
        return (real if dtype.kind == "f" else b.icmp_signed)(_COMPARISONS[op], x, y)

    def apply(self, op: str, dtype: np.dtype, x: Sequence[Any]) -> Any:
        """Emit `op` on the operands `x`, which are of type `dtype`."""
        b = self.builder
        if op in ("add", "sub", "mul", "div", "neg"):
            return getattr(b, "f" * (dtype.kind == "f") + op)(*x)
        if op in _COMPARISONS:
            return self.compare(op, dtype, *x)
        if op in _INTRINSICS:
            return call(b, f"llvm.{_INTRINSICS[op]}.{suffix(x[0].type)}", x[0].type, *x)
        if op in _C_LIBRARY:
            return self._lane_by_lane(op + "f" * (dtype.itemsize == 4), x)
        match op:
            case "copy":
                return x[0]
            case "select_n":
                return b.select(x[0], x[2], x[1])
            case "min" | "max":
                return b.select(self.compare("lt" if op == "min" else "gt", dtype, *x), *x)
            case "and" | "or":
                return getattr(b, op + "_")(*x)
            case "xor":
                return b.xor(*x)
            case "not":
                return b.xor(x[0], self.constant(-1, dtype))
        zero, one = self.constant(0, dtype), self.constant(1, dtype)
        match op:
            case "rsqrt":
                return b.fdiv(one, self.apply("sqrt", dtype, x))
            case "logistic":
                return b.fdiv(one, b.fadd(one, self.apply("exp", dtype, [b.fneg(x[0])])))
            case "is_finite":
                return b.fcmp_ordered("==", b.fsub(x[0], x[0]), zero)
            case "sign":
                below = b.select(b.fcmp_ordered("<", x[0], zero), self.constant(-1, dtype), x[0])
                return b.select(b.fcmp_ordered(">", x[0], zero), one, below)
        raise NotImplementedError(op)

    def _lane_by_lane(self, name: str, x: Sequence[Any]) -> Any:
        b, result = self.builder, x[0].type(None)
        for lane in map(ir.IntType(32), range(self.lanes)):
            args = [b.extract_element(vector, lane) for vector in x]
            result = b.insert_element(result, call(b, name, args[0].type, *args), lane)
        return result
