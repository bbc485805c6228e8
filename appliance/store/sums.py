"""Reads a checksum file, as sha256sum, shasum or openssl write it."""

import re
from pathlib import Path

from appliance.core.documents import read_text
from appliance.core.errors import InputError

_HASH = r"(?:sha256:)?(?P<hash>[0-9a-f]{64})"
_LINES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (rf"{_HASH}(?:\s+\*?(?P<name>.+))?", rf"SHA2?-?256 ?\((?P<name>.+)\) ?= ?{_HASH}")
]


def read_sums(path: Path) -> dict[str, str]:
    """Hashes by file name. A hash alone belongs to the file that the checksum file is named after."""
    sums: dict[str, str] = {}
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        if not (line := raw.strip()) or line.startswith(("#", "```")):
            continue
        if not (match := next(filter(None, (pattern.fullmatch(line) for pattern in _LINES)), None)):
            raise InputError(
                f"{path}, line {number}: expected a SHA256 of 64 digits and a file name, not {line[:90]!r}."
            )
        name, sha256 = (match["name"] or path.stem).replace("\\", "/").removeprefix("./"), match["hash"].lower()
        if sums.setdefault(name, sha256) != sha256:
            raise InputError(f"{path}, line {number}: {name} is listed twice, with different hashes. Keep one.")
    if not sums:
        raise InputError(f"{path} lists no file. Give the output of sha256sum.")
    return sums
