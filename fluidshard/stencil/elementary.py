"""`exp`, `log`, `sin` and the like, by range reduction and a polynomial.

llvmlite has no vector maths library and no libdevice. These need only IEEE arithmetic, so they run
in vectors and give the same bits on any CPU or GPU. They are good to a few units in the last
place, but for `erfc`, which is good to 3e-14.
Subnormal numbers count as zero, as they do in XLA on a CPU.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

_DOUBLE, _INTEGER, _BOOL = np.dtype(float), np.dtype(np.int64), np.dtype(bool)
_ROUNDER = 1.5 * 2**52  # added to a double, it leaves the nearest integer in the lowest bits
_LN2 = 0.6931471803691238, 1.9082149292705877e-10  # the first part has 32 bits
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21
_TINY = float(np.finfo(float).tiny)


def _economised(series: Sequence[float], terms: int, low: float, high: float) -> list[float]:
    """The start of a power series, with the best fit of the rest between two bounds folded in."""
    rest = Polynomial([0] * terms + list(series[terms:])).convert([low, high], Chebyshev)
    folded = rest.truncate(terms).convert(kind=Polynomial).coef
    return np.add(series[:terms], folded).tolist()


_EXPM1 = _economised([1 / math.factorial(n) for n in range(2, 18)], 10, -0.35, 0.35)  # from r²
_ATANH = _economised([2 / n for n in range(3, 31, 2)], 7, 0, 0.03)  # of 2 atanh(s), from s³


def _operator(op: str, swap: bool = False, result: np.dtype | None = None) -> Any:
    def method(self: "Number", other: Any) -> "Number":
        pair = self.like(other), self
        raw = self.emitter.apply(op, self.dtype, [n.raw for n in pair[:: 1 if swap else -1]])
        return Number(self.emitter, raw, result or self.dtype)

    return method


class Number:
    """A vector in the code that is being emitted, with Python's operators."""

    def __init__(self, emitter: Any, raw: Any, dtype: np.dtype) -> None:
        self.emitter, self.raw, self.dtype = emitter, raw, dtype

    def like(self, value: Any) -> "Number":
        if isinstance(value, Number):
            return value
        return Number(self.emitter, self.emitter.constant(value, self.dtype), self.dtype)

    def unary(self, op: str) -> "Number":
        return Number(self.emitter, self.emitter.apply(op, self.dtype, [self.raw]), self.dtype)

    def fma(self, factor: Any, term: Any) -> "Number":
        """self * factor + term, rounded once, which IEEE 754 makes the same anywhere."""
        raws = [self.raw, self.like(factor).raw, self.like(term).raw]
        return Number(self.emitter, self.emitter.apply("fma", self.dtype, raws), self.dtype)

    def view(self, dtype: np.dtype) -> "Number":
        raw = self.emitter.builder.bitcast(self.raw, self.emitter.vector(dtype))
        return Number(self.emitter, raw, dtype)

    def __neg__(self) -> "Number":
        return self.unary("neg")

    def __abs__(self) -> "Number":
        return self.unary("abs")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __and__, __or__ = _operator("and"), _operator("or")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_arithmetic")
    __lt__, __gt__ = _operator("lt", result=_BOOL), _operator("gt", result=_BOOL)
    equals = _operator("eq", result=_BOOL)
    # With the bound first, a NaN is kept.
    at_most, at_least = _operator("min", swap=True), _operator("max", swap=True)


def _where(condition: Number, chosen: Any, otherwise: Any) -> Number:
    sample = chosen if isinstance(chosen, Number) else otherwise
    raws = [condition.raw, sample.like(otherwise).raw, sample.like(chosen).raw]
    return Number(
        sample.emitter, sample.emitter.apply("select_n", sample.dtype, raws), sample.dtype
    )


def _polynomial(x: Number, coefficients: Sequence[Any]) -> Number:
    """By Estrin's scheme, whose chain of dependent operations is short."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [x.fma(high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x if len(terms) > 1 else x
    result: Number = terms[0]
    return result


def _nearest(x: Number) -> tuple[Number, Number]:
    """The nearest whole number, and an integer whose low bits are that number's."""
    shifted = x + _ROUNDER
    return shifted - _ROUNDER, shifted.view(_INTEGER)


def _with_sign(magnitude: Number, of: Number) -> Number:
    return (magnitude.view(_INTEGER) | (of.view(_INTEGER) & -(2**63))).view(_DOUBLE)


def _small_expm1(r: Number) -> Number:
    return (r * r).fma(_polynomial(r, _EXPM1), r)


def _half_power_of_two(bits: Number) -> Number:
    """2**(n - 1) from `_nearest`, for n from -1022, where it is zero, to 1025, where it is inf."""
    return ((bits + 1022) << 52).view(_DOUBLE)


def _reduced_exponent(x: Number) -> tuple[Number, Number]:
    """exp(x) is 2 scale (1 + rest)."""
    x = x.at_least(-708.4).at_most(710.2)
    n, bits = _nearest(x * (1 / math.log(2)))
    return _half_power_of_two(bits), _small_expm1(n.fma(-_LN2[1], n.fma(-_LN2[0], x)))


def exp(x: Number) -> Number:
    scale, rest = _reduced_exponent(x)
    return scale * rest.fma(2, 2)


def expm1(x: Number) -> Number:
    scale, rest = _reduced_exponent(x)
    return _where(x > 40, scale * (2 * (1 + rest)), 2 * (scale * rest + (scale - 0.5)))


def _exp2_of_sum(large: Number, small: Number) -> Number:
    """2**(large + small), without the rounding of that sum."""
    n, bits = _nearest((large + small).at_least(-1022).at_most(1025))
    rest = ((large - n) + small).at_least(-0.6).at_most(0.6)
    return _half_power_of_two(bits) * _small_expm1(rest * math.log(2)).fma(2, 2)


def exp2(x: Number) -> Number:
    return _exp2_of_sum(x, x.like(0))


def _reduced_logarithm(x: Number) -> tuple[Number, Number]:
    """log(x) is k log(2) + rest, for a positive and finite x."""
    bits = x.view(_INTEGER)
    k = (bits - int(np.sqrt(0.5).view(_INTEGER))) >> 52
    f = (bits - (k << 52)).view(_DOUBLE) - 1
    s = f / (2 + f)
    square = s * s
    whole = (k + int(np.float64(_ROUNDER).view(_INTEGER))).view(_DOUBLE) - _ROUNDER
    return whole, s.fma(square.fma(_polynomial(square, _ATANH), -f), f)


def _at_the_ends(x: Number, logarithm: Number) -> Number:
    low = _where(x < _TINY, _where(x > -_TINY, -math.inf, x.like(math.nan)), logarithm)
    return _where(x < math.inf, low, x)


def log(x: Number) -> Number:
    k, rest = _reduced_logarithm(x)
    return _at_the_ends(x, k * _LN2[0] + (rest + k * _LN2[1]))


def log1p(x: Number) -> Number:
    u = 1 + x
    return log(u) + _where((u > 0) & (u < 1e17), (x - (u - 1)) / u, 0)


def pow(x: Number, y: Number) -> Number:
    k, rest = _reduced_logarithm(abs(x))
    finite = y.at_least(-1e300).at_most(1e300)
    large, slope = finite * k, finite * (1 / math.log(2))
    size = _exp2_of_sum(large, slope.fma(_at_the_ends(abs(x), rest), finite.fma(k, -large)))
    floor = y.unary("floor")
    odd = (0.5 * floor).unary("floor") < 0.5 * floor
    signed = _where(floor.equals(y), _where(odd, -size, size), math.nan)
    return _where(y.equals(0), 1, _where(x < 0, signed, size))


def cbrt(x: Number) -> Number:
    k, rest = _reduced_logarithm(abs(x))
    whole = _nearest(k * (1 / 3))[0]
    small = ((k - 3 * whole) + _at_the_ends(abs(x), rest * (1 / math.log(2)))) * (1 / 3)
    return _with_sign(_exp2_of_sum(whole, small), x)


def _quarter_turns(x: Number, more: int) -> Number:
    """sin(x + more pi / 2). Past a million the error grows, like the spacing of x itself."""
    n, bits = _nearest(x * (2 / math.pi))
    r = functools.reduce(lambda rest, part: rest - n * part, _HALF_PI, x).at_least(-1).at_most(1)
    square, bits = r * r, bits + more
    series = [(-1) ** (n // 2) / math.factorial(n) for n in range(18)]
    sine = r + r * square * _polynomial(square, series[3::2])
    value = _where((bits & 1).equals(0), sine, 1 + square * _polynomial(square, series[2::2]))
    return _where((bits & 2).equals(0), value, -value)


def sin(x: Number) -> Number:
    return _quarter_turns(x, 0)


def cos(x: Number) -> Number:
    return _quarter_turns(x, 1)


def atan2(y: Number, x: Number) -> Number:
    low, high = abs(y).at_most(abs(x)), abs(y).at_least(abs(x))
    t = _where(low.equals(high), _where(high > 0, 1, x.like(0)), low / high)
    far = t > math.sqrt(2) - 1
    t = _where(far, (t - 1) / (t + 1), t)
    series = _polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(1, 21)])
    angle = _where(far, math.pi / 4, x.like(0)) + (t + t * (t * t) * series)
    angle = _where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = _where(x.view(_INTEGER) < 0, math.pi - angle, angle)
    return _where(x.equals(x), _with_sign(angle, y), x)


def sinh(x: Number) -> Number:
    less = expm1(abs(x).at_most(40))
    return _with_sign(_where(abs(x) > 40, cosh(x), 0.5 * (less + less / (less + 1))), x)


def tanh(x: Number) -> Number:
    less = expm1(-2 * abs(x))
    return _with_sign(abs(less / (less + 2)), x)


def _cosine_of_asin(x: Number) -> Number:
    return ((1 - x) * (1 + x)).unary("sqrt")


def _unless_huge(x: Number, excess: Number) -> Number:
    """log(1 + excess), which is log(2 x) where `excess` could overflow."""
    huge = x > 1e150
    return log1p(_where(huge, x, excess)) + _where(huge, math.log(2), x.like(0))


def asinh(x: Number) -> Number:
    excess = abs(x) + x * x / (1 + (1 + x * x).unary("sqrt"))
    return _with_sign(_unless_huge(abs(x), excess), x)


def acosh(x: Number) -> Number:
    return _unless_huge(x, (x - 1) + (x - 1).unary("sqrt") * (x + 1).unary("sqrt"))


def cosh(x: Number) -> Number:
    root = exp(0.5 * abs(x))
    return (0.5 * root) * root + 0.5 / (root * root)


def _error_functions(x: Number) -> tuple[Number, Number]:
    """erf and erfc: by a series near 0, and further out by Laplace's continued fraction."""
    a = abs(x).at_most(28)
    high = (a.view(_INTEGER) & -(2**27)).view(_DOUBLE)  # so that its square is exact
    bell = exp(-high * high) * exp((high - a) * (high + a)) * (1 / math.sqrt(math.pi))
    series = _polynomial(2 * a * a, [1 / math.prod(range(1, 2 * n + 2, 2)) for n in range(30)])
    square = a * a
    above, below = square + 100.5, x.like(1)
    for n in range(50, 0, -1):
        above, below = (square + (2 * n - 1.5)) * above - n * (n - 0.5) * below, above
    near, inner, outer = a < 1.5, 2 * a * bell * series, a * bell * (below / above)
    tail = _where(near, 1 - inner, outer)
    return _with_sign(_where(near, inner, 1 - outer), x), _where(x < 0, 2 - tail, tail)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    **{f.__name__: f for f in (exp, exp2, expm1, log, log1p, pow, cbrt, sin, cos, atan2)},
    **{f.__name__: f for f in (sinh, cosh, tanh, asinh, acosh)},
    "tan": lambda x: sin(x) / cos(x),
    "asin": lambda x: atan2(x, _cosine_of_asin(x)),
    "acos": lambda x: atan2(_cosine_of_asin(x), x),
    "atan": lambda x: atan2(x, x.like(1)),
    "atanh": lambda x: _with_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x),
    "logistic": lambda x: 1 / (1 + exp(-x)),
    "erf": lambda x: _error_functions(x)[0],
    "erfc": lambda x: _error_functions(x)[1],
}
