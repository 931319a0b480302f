"""Formatting and parsing durations, sizes, ratios, dates and lists for people."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time

_TIME_UNITS = ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns"))
_LONGEST_IN_FULL = 1e24
_MOST_DECIMALS = 4


def _scaled(ns: float) -> tuple[float, str]:
    # 999.6 µs rounds to 1.00 ms, so the unit is chosen after rounding.
    rounded = abs(float(f"{ns:.3g}"))
    return next((unit for unit in _TIME_UNITS if rounded >= unit[0]), _TIME_UNITS[-1])


def duration(ns: float) -> str:
    """Nanoseconds as text with three significant digits: `29.4 ms`, `5.90 ms`, `412 µs`."""
    if abs(ns) >= _LONGEST_IN_FULL:
        return f"{ns / 1e9:.3g} s"
    scale, unit = _scaled(ns)
    value = float(f"{ns / scale:.3g}")
    decimals = max(2 - math.floor(math.log10(abs(value))), 0) if value else 0
    return f"{ns / scale:.{min(decimals, 3)}f} {unit}"


def duration_with_interval(ns: float, interval: tuple[float, float] | list[int] | None) -> str:
    """A duration with half its interval's width: `29.4 ms ±0.08`, `413 µs ±148`, `2.02 s ±0.003`.

    The width has the one or two digits that matter, and a unit of its own if it is far smaller.
    An interval that lies mostly on one side is given by its ends: `242 µs (172 µs to 1.36 ms)`.
    """
    text, half_ns = duration(ns), abs(interval[1] - interval[0]) / 2 if interval else 0
    if not half_ns:
        return text
    if interval and abs(sum(interval) / 2 - ns) > max(half_ns / 3, ns / 100):
        return f"{text} ({duration(min(interval))} to {duration(max(interval))})"
    half = half_ns / _scaled(ns)[0]
    first_digit = -math.floor(math.log10(float(f"{half:.2g}")))
    if first_digit > _MOST_DECIMALS:
        return f"{text} ±{duration(half_ns)}"
    own_decimals = len(text.split()[0].partition(".")[2])
    decimals = max(min(first_digit + 1, own_decimals + 1), first_digit, 0)
    return f"{text} ±{half:.{decimals}f}"


def size(byte_count: float) -> str:
    """A byte count as text in decimal units, such as `268 MB`."""
    for scale, unit in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if byte_count >= 0.9995 * scale:
            return f"{byte_count / scale:.3g} {unit}"
    return f"{byte_count:.0f} B"


def times(ratio: float) -> str:
    """A ratio as text, such as `1.25×`."""
    return f"{ratio:,.2f}×" if 0.1 <= ratio < 1e6 else f"{ratio:.2g}×"


def slowdown(ratio: float) -> str:
    """A new time over an old one as text: `2.00× slower`, `1.25× faster`."""
    return f"{times(ratio)} slower" if ratio > 1 else f"{times(1 / ratio)} faster"


def counted(count: int, noun: str) -> str:
    """A count with its noun, made plural by an s: `1 run`, `1,200 runs`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(items: Sequence[object], most: int) -> str:
    """The first `most` items joined by commas, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Things by their numbers, such as `level 1` or `levels 1, 2`."""
    return f"{noun}{'s' * (len(numbers) != 1)} {listed(numbers, 100)}"


def words(name: str) -> str:
    """An enum's name as plain words: `OTHER_HARDWARE` as `other hardware`."""
    return name.lower().replace("_", " ")


def field_words(path: str) -> str:
    """A manifest's field as plain words: `hardware.formFactor` as `hardware form factor`."""
    spaced = re.sub(r"(?<=[a-z])[A-Z](?![A-Z])", lambda capital: f" {capital[0].lower()}", path)
    return re.sub(r"(?<!\d)\.|\.(?!\d)", " ", spaced)


def device_kind(environment: Mapping[str, str | None]) -> str:
    """The label for an environment's hardware, by its `formFactor` and `architecture`."""
    stated = (environment["formFactor"] or "", environment["architecture"] or "")
    return "device" if "cpu" in map(str.lower, stated) else "gpu"


def credited(author: Mapping[str, str | None]) -> str:
    """An author's `name` and `github` handle as text: `Jo Doe @jdoe`."""
    return " ".join(filter(None, (author["name"], author["github"] and f"@{author['github']}")))


def moment(timestamp: str) -> str:
    """An ISO 8601 timestamp cut down for display: `2026-03-05 08:38:15`."""
    return f"{timestamp[:10]} {timestamp[11:19]}"


def percentage_in(text: str) -> float | None:
    """A text such as `5%` as a share; None unless it is a percentage from 0 to 1,000."""
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        return None
    return percent / 100 if "%" in text and 0 <= percent <= 1000 else None


def is_position(text: str) -> bool:
    """Whether the text could be a position in the log: 1 to 15 ASCII digits."""
    return text.isascii() and text.isdigit() and len(text) < 16


def time_in(text: str, *, end_of_day: bool) -> datetime:
    """Parse an ISO 8601 date or time. Raises `ValueError`.

    A date means the start of that day in UTC, or its end with `end_of_day`. That flag also extends
    a time in whole seconds to the second's end, because displayed times have no fractions, and an
    event's displayed time must include the event.
    """
    if len(text) <= len("2026-03-05"):
        return datetime.combine(date.fromisoformat(text), time.max if end_of_day else time.min, UTC)
    stated = datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", text))
    whole_seconds = re.match(r".{11}\d\d:\d\d:\d\d(?![.,])", text)
    return stated.replace(microsecond=999_999) if end_of_day and whole_seconds else stated
