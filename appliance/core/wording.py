"""Numbers and foreign text as people read them."""

import re
from pathlib import Path

# Control characters, and the marks that reverse the direction of the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """No escape sequence in a model's or a stranger's text takes effect in a terminal."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def without_home(text: str) -> str:
    """Results get shared, and need not name their owner."""
    return re.sub(rf"(?<![\w./-]){re.escape(str(Path.home()))}/", "~/", text)


def size_text(size_bytes: float) -> str:
    if size_bytes >= 1e9:
        return f"{size_bytes / 1e9:.2f} GB"
    return f"{size_bytes / 1e6:.0f} MB" if size_bytes >= 1e6 else f"{size_bytes / 1e3:.0f} kB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def usd_text(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    size = abs(usd)
    return f"{'-' * (usd < 0)}${size:,.{2 if size >= 1 else 6 if 0 < size < 0.001 else 4}f}"


def duration_text(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds >= 5400 else counted(max(1, round(seconds / 60)), "minute")
