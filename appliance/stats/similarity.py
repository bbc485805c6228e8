"""How alike texts are in the words they use."""

import math
import unicodedata
from collections import Counter
from itertools import pairwise

import regex

_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(rf"(?P<unspaced>[\w&&[{_UNSPACED}]]+)|[\w--[{_UNSPACED}]]+", regex.VERSION1)


def words(text: str) -> list[str]:
    """Splits a text into case-folded words, or into character bigrams in a script without spaces."""
    found = []
    for run in _RUN.finditer(unicodedata.normalize("NFKC", text).casefold()):
        characters = regex.findall(r"\X", run[0]) if run["unspaced"] else []
        found += [first + second for first, second in pairwise(characters)] or [run[0]]
    return found


def cosine(first: Counter[str], second: Counter[str]) -> float:
    norms = math.sqrt(sum(n * n for n in first.values()) * sum(n * n for n in second.values()))
    return sum(count * second[word] for word, count in first.items()) / norms if norms else 0.0
