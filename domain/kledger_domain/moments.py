"""Moments as people type them."""

from datetime import UTC, date, datetime, time


def is_position(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 16


def time_in(text: str, *, end_of_day: bool) -> datetime:
    """A date is in UTC; a time has the zone that it names, if any. Raises ValueError."""
    if len(text) > len("2026-03-05"):
        return datetime.fromisoformat(text)
    return datetime.combine(date.fromisoformat(text), time.max if end_of_day else time.min, UTC)
