"""Measured values as the cells of a table."""

from collections.abc import Sequence

from appliance.core.wording import size_text

NOT_MEASURED = "-"


def figure(value: float | None, form: str = ".1f", scale: float = 1) -> str:
    return NOT_MEASURED if value is None else format(value * scale, form)


def size_figure(size_bytes: float | None) -> str:
    return size_text(size_bytes) if size_bytes else NOT_MEASURED


def with_range(value: float | None, interval: Sequence[float] | None, form: str = ".1%") -> str:
    """A share with both ends of its interval, which is lopsided near 0 and 1."""
    return figure(value, form) + (f" ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})" if interval else "")


def with_margin(value: float | None, interval: Sequence[float] | None, form: str, scale: float = 1) -> str:
    if value is None or interval is None:
        return figure(value, form, scale)
    margin = max(interval[1] - value, value - interval[0])
    return f"{figure(value, form, scale)} ±{figure(margin, form.lstrip('+'), scale)}"
