"""Tokenizes and detokenizes. Text inside a message never becomes a control token."""

import ctypes
import re
from collections.abc import Iterable

import llama_cpp as llama

from appliance.backends.llama.native import NativeModel

# A Unicode noncharacter at which text is split before it is tokenized. It never reaches the model.
TOKEN_BREAK = "\ufdd0"

_SPECIAL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED | llama.LLAMA_TOKEN_ATTR_UNKNOWN
_NEARBY = 64  # characters: what lies further back does not change how a word is tokenized


class Vocabulary:
    def __init__(self, model: NativeModel) -> None:
        self.pointer = model.vocabulary_pointer
        self._start: int = llama.llama_vocab_bos(self.pointer)
        self._needs_start = self._start >= 0 and llama.llama_vocab_get_add_bos(self.pointer)
        self.start_text = self._text_of(self._start)
        self.end_text = self._text_of(llama.llama_vocab_eos(self.pointer))
        attributes = llama.llama_vocab_get_attr
        special = [t for t in range(model.vocabulary_size) if attributes(self.pointer, t) & _SPECIAL]
        self.size = model.vocabulary_size
        self.eog_tokens = list(filter(self.is_eog, special))
        # Some vocabularies mark runs of white space as special, but those are text.
        self.markers = {text for token in special if len((text := self._text_of(token)).strip()) > 1}
        self._marker_lengths = sorted({len(marker) for marker in self.markers})
        firsts = "".join({marker[0] for marker in self.markers})
        self._possible_marker = re.compile(f"[{re.escape(firsts + TOKEN_BREAK)}]")
        self._adds_space = self.detokenize(self._tokenize("a")).startswith(b" ")
        count = ctypes.c_int32()
        suppressed = llama.llama_vocab_get_suppress_tokens(self.pointer, ctypes.pointer(count))
        # The file forbids these tokens, such as image placeholders, which its weights do not rule out.
        self.suppressed: list[int] = [suppressed[index] for index in range(count.value)] if suppressed else []

    def as_plain_text(self, text: str) -> str:
        """Breaks up every marker, so that `<|im_end|>` in an answer is never a control token."""

        def with_break(match: re.Match[str]) -> str:
            starts = (text[match.start() : match.start() + length] for length in self._marker_lengths)
            return match[0] if self.markers.isdisjoint(starts) else match[0] + TOKEN_BREAK

        return self._possible_marker.sub(with_break, text)

    def encode_prompt(self, rendered: str) -> list[int]:
        """Gives exactly one BOS token if the model uses one, whether or not the template wrote it."""
        first, *rest = rendered.split(TOKEN_BREAK)
        tokens = self._tokenize(first)
        for part in rest:
            tokens += self.encode_continuation(part)
        if self._needs_start and tokens[:1] != [self._start]:
            tokens.insert(0, self._start)
        return tokens

    def encode_continuation(self, text: str) -> list[int]:
        """Leaves out the space that SentencePiece puts before a text's first word."""
        if not self._adds_space:
            return self._tokenize(text)
        return self._tokenize("\n" + text)[len(self._tokenize("\n")) :]

    def encode_after(self, before: str, text: str) -> list[int]:
        """Tokenizes `text` as it follows `before`: after a marker, SentencePiece does put a space."""
        before = before[-_NEARBY:].rpartition(TOKEN_BREAK)[2]
        known, joined = self._tokenize(before), self._tokenize(before + text)
        return joined[len(known) :] if joined[: len(known)] == known else self.encode_continuation(text)

    def marker_token(self, text: str) -> int | None:
        return self._tokenize(text)[-1] if text in self.markers else None

    def detokenize(self, tokens: Iterable[int], *, markers: bool = True) -> bytes:
        """Returns bytes, because a token may be part of a character."""
        return b"".join(self._piece(token, markers) for token in tokens)

    def is_eog(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self.pointer, token))

    def _piece(self, token: int, markers: bool, size: int = 64) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        length = llama.llama_token_to_piece(self.pointer, token, buffer, size, 0, markers)
        return buffer.raw[:length] if length >= 0 else self._piece(token, markers, -length)

    def _text_of(self, token: int) -> str:
        return llama.llama_vocab_get_text(self.pointer, token).decode(errors="replace") if token >= 0 else ""

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode(errors="replace")
        capacity = 3 * len(data) + 8  # at worst, SentencePiece takes three byte tokens for a space
        tokens = (llama.llama_token * capacity)()
        return list(tokens[: llama.llama_tokenize(self.pointer, data, len(data), tokens, capacity, False, True)])
