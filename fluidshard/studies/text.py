"""Numbers as people type them, and as they read them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidshard.grid import whole_number

_PREFIXES = {"": 1.0} | {
    letter + binary: (1024.0 if binary else 1000.0) ** power
    for power, letter in enumerate("kmgt", 1)
    for binary in ("", "i")
}
_BYTES = {prefix + unit: size for prefix, size in _PREFIXES.items() for unit in ("", "b", "byte")}
_BITS = {prefix + "bit": size / 8 for prefix, size in _PREFIXES.items()}
_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "ns": 1e-9} | dict.fromkeys(("us", "µs", "μs"), 1e-6)
_CARDS = {"v100": 16e9, "a100": 40e9, "h100": 80e9, "h200": 141e9}  # the smallest model of each


def words(given: Any) -> list[Any]:
    """The items of a list, whether it came as one, as text or as a single item."""
    if isinstance(given, str):
        return [word for word in re.split(r"[\s,;()\[\]]+", given) if word]
    if np.iterable(given) and np.ndim(given := list(given)) == 1:
        return [word for item in given for word in words(item)]
    return [] if given is None else [given]


def counts(given: Any, name: str) -> list[int]:
    """From `4`, `[1, 2]` or `"1,2,4"`. `"1-8"` doubles from the one to the other."""
    found = set()
    for word in words(given):
        if not isinstance(word, str):
            found.add(whole_number(word, name, 1))
        elif match := re.fullmatch(r"([1-9]\d*)(?:(?:-|\.\.+|:)([1-9]\d*))?", word):
            first, last = sorted(map(int, (match[1], match[2] or match[1])))
            found |= {*doublings(first, last), last}
        else:
            raise ValueError(f"{name} takes counts from 1 up, as in 1,2,4 or 1-64; got {given!r}")
    return sorted(found)


def doublings(first: int, last: int) -> list[int]:
    return [first << power for power in range((last // first).bit_length())]


def latency(given: Any) -> float:
    """Seconds, from a number of them or from `"2 us"`."""
    return _quantity(given, "latency", _SECONDS, (0, 0.1), "2us or 2e-6")


def bandwidth(given: Any) -> float:
    """Bytes per second, from a number of them, `"25 GB/s"` or `"200 Gb/s"`."""
    text = re.sub(r"(?<=[kKMGT])b(?=/s|ps|$)|(?<=[kmgt])b(?=ps)", "bit", str(given).strip())
    text = re.sub(r"s?(/s|/sec|ps)$", "", text, flags=re.IGNORECASE)
    return _quantity(given, "bandwidth", _BYTES | _BITS, (1e5, 1e16), "25GB/s or 200Gb/s", text)


def capacity(given: Any) -> float:
    """Bytes, from a number of them, `"80 GB"` or a card's name."""
    text = re.sub(r"^(nvidia)?[\s-]*([avh]\d00)[\s_-]+(?=\d)", "", str(given).strip().lower())
    example = f"80GB, or name one of {', '.join(_CARDS)}"
    return _CARDS.get(text.removeprefix("nvidia").strip(" -")) or _quantity(
        given, "a GPU's memory", _BYTES, (1e6, 1e16), example, text
    )


def _quantity(
    given: Any,
    name: str,
    units: Mapping[str, float],
    plausible: tuple[float, float],
    example: str,
    text: str | None = None,
) -> float:
    pattern = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\D*)"
    match = re.fullmatch(pattern, (text or str(given)).strip().lower())
    value = float(match[1]) * units.get(match[2], math.nan) if match else math.nan
    if not plausible[0] <= value <= plausible[1]:
        cause = "cannot be read" if math.isnan(value) else "is out of range, or lacks its unit"
        raise ValueError(f"{given!r} as {name} {cause}; write it as in {example}")
    return value


def duration(seconds: float) -> str:
    power = min(2, max(0, -math.floor(math.log(seconds or 1, 1000))))
    return f"{figure(seconds * 1000**power)} {('s', 'ms', 'µs')[power]}"


def figure(value: float) -> str:
    """Three digits, and no exponent."""
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def shape(cells: Sequence[int]) -> str:
    return "x".join(map(str, cells))


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Columns under their keys. A line break in a key puts its unit on a second line."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    depth = max(key.count("\n") for key in keys) + 1
    heads = zip(*((key.split("\n") + [""] * depth)[:depth] for key in keys), strict=True)
    lines = [*heads, *([str(row.get(key, "")) for key in keys] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in lines
    )
