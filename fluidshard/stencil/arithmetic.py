"""The graph's operations as LLVM instructions on vectors.

Nothing here is fast-math and no multiply of the graph is fused with an add, so a cell gets the
same bits in any lane of any vector width. `min` and `max` are the hardware's, and may drop a NaN.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from fluidshard.stencil.elementary import FUNCTIONS, Number

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil"}
_BITWISE = {"and": "and_", "or": "or_", "xor": "xor"}
_SHIFTS = {"shift_left": "shl", "shift_right_arithmetic": "ashr", "shift_right_logical": "lshr"}
DOUBLE = np.dtype(float)

# The kinds of NumPy dtype on which each operation can be emitted.
OPERATIONS = (
    dict.fromkeys(["add", "sub", "mul", "neg", "min", "max", *_COMPARISONS], "fiu")
    | dict.fromkeys(["select_n", "convert_element_type", "stop_gradient", "eq", "ne"], "fiub")
    | dict.fromkeys(["not", *_BITWISE], "iub")
    | dict.fromkeys(_SHIFTS, "iu")
    | dict.fromkeys(["div", "rsqrt", "sign", "is_finite"], "f")
    | dict.fromkeys([*_INTRINSICS, *FUNCTIONS], "f")
)


def weight(op: str) -> int:
    """Roughly how many additions an operation is worth."""
    return 40 if op in FUNCTIONS else 10 if op in ("div", "sqrt", "rsqrt", "lookup") else 1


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
        if target == source:
            return x
        if target.kind == "b":
            return self.compare("ne", source, x, self.constant(0, source))
        if source.kind == "f":
            cast = {"f": b.fpext if wider else b.fptrunc, "i": b.fptosi, "u": b.fptoui}[target.kind]
        elif target.kind == "f":
            cast = b.sitofp if source.kind == "i" else b.uitofp
        else:
            extend = b.sext if source.kind == "i" else b.zext
            cast = extend if wider or source.kind == "b" else b.trunc
        return cast(x, self.vector(target))

    def node(self, op: str, dtype: np.dtype, source: np.dtype, x: Sequence[Any]) -> Any:
        """Emit a node of the graph, whose last operand is of type `source`."""
        if op == "convert_element_type":
            return self.convert(x[0], source, dtype)
        return self.apply(op, source, x)

    def compare(self, op: str, dtype: np.dtype, x: Any, y: Any) -> Any:
        b = self.builder
        real = b.fcmp_unordered if op == "ne" else b.fcmp_ordered
        test = {"f": real, "u": b.icmp_unsigned}.get(dtype.kind, b.icmp_signed)
        return test(_COMPARISONS[op], x, y)

    def lookup(self, index: Any, table: range, read: Callable[[Any, Any], Any]) -> Any:
        """Scalars by a vector of 64-bit indices into a `table`. `read(kind, n)` gives one."""
        b, whole, result = self.builder, np.dtype(np.int64), self.vector(DOUBLE)(None)
        # An index that is made from the garbage outside the valid cells must be harmless too.
        index = self.apply("max", whole, [index, self.constant(0, whole)])
        index = self.apply("min", whole, [index, self.constant(len(table) - 1, whole)])
        for lane in map(ir.IntType(32), range(self.lanes)):
            entry = b.add(b.extract_element(index, lane), index.type.element(table.start))
            result = b.insert_element(result, read(result.type.element, entry), lane)
        return result

    def apply(self, op: str, dtype: np.dtype, x: Sequence[Any]) -> Any:
        """Emit `op` on the operands `x`, which are of type `dtype`."""
        b = self.builder
        if op in ("add", "sub", "mul", "div", "neg"):
            return getattr(b, "f" * (dtype.kind == "f") + op)(*x)
        if op in _COMPARISONS:
            return self.compare(op, dtype, *x)
        if op in _INTRINSICS or op == "fma":
            return call(b, f"llvm.{_INTRINSICS.get(op, op)}.{suffix(x[0].type)}", x[0].type, *x)
        if op in FUNCTIONS:
            wide = [Number(self, self.convert(value, dtype, DOUBLE), DOUBLE) for value in x]
            return self.convert(FUNCTIONS[op](*wide).raw, DOUBLE, dtype)
        if instruction := (_BITWISE | _SHIFTS).get(op):
            return getattr(b, instruction)(*x)
        match op:
            case "copy" | "stop_gradient":
                return x[0]
            case "select_n":
                return b.select(x[0], x[2], x[1])
            case "min" | "max":
                return b.select(self.compare("lt" if op == "min" else "gt", dtype, *x), *x)
            case "not":
                return b.xor(x[0], self.constant(-1, dtype))
        zero, one = self.constant(0, dtype), self.constant(1, dtype)
        match op:
            case "rsqrt":
                return b.fdiv(one, self.apply("sqrt", dtype, x))
            case "is_finite":
                return b.fcmp_ordered("==", b.fsub(x[0], x[0]), zero)
            case "sign":
                below = b.select(b.fcmp_ordered("<", x[0], zero), self.constant(-1, dtype), x[0])
                return b.select(b.fcmp_ordered(">", x[0], zero), one, below)
        raise NotImplementedError(op)
