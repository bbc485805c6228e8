"""Answers the calls that score a given text, one at a time."""

from collections.abc import Callable, Iterator, Sequence

from appliance.backends.llama.divergence import compare_with_reference, store_reference, stored_tokens
from appliance.backends.llama.native import Context, NativeModel
from appliance.backends.llama.sampling import BrokenLogits
from appliance.backends.llama.turn import Speaker
from appliance.backends.llama.vocabulary import SEAM
from appliance.core.calls import Call, Reply, Scoring
from appliance.core.errors import OperatorError
from appliance.gguf.shape import BATCH_TOKENS, Room
from appliance.store.references import distribution_path

_MOST_LOGITS = 2**25  # in one step: 128 MB
_TILE = 64  # matrix kernels are fastest on whole tiles of tokens
_LEAST_CELLS = 1024


def scoring_context(model: NativeModel, tokens: int, threads: int) -> Context:
    outputs = min(BATCH_TOKENS, max(_MOST_LOGITS // model.vocabulary_size // _TILE, 1) * _TILE)
    return Context(model, Room(1, max(tokens, _LEAST_CELLS)), threads, outputs)


class Scorer:
    def __init__(self, model: NativeModel, speaker: Speaker, threads: int) -> None:
        self._model = model
        self._speaker = speaker
        self._threads = threads
        self._context: Context | None = None

    def run(self, calls: Sequence[Call], on_begin: Callable[[str], None]) -> Iterator[dict[str, Reply]]:
        try:
            for call in calls:
                on_begin(call.key)
                yield {call.key: self._score(call)}
        finally:
            self._close()

    def _context_for(self, tokens: int) -> Context:
        if self._context is None or self._context.room.cells < tokens:
            self._close()
            self._context = scoring_context(self._model, tokens, self._threads)
        return self._context

    def _close(self) -> None:
        if self._context:
            self._context.close()
            self._context = None

    def _score(self, call: Call) -> Reply:
        form = call.prompt.form
        assert isinstance(form, Scoring)
        path = distribution_path(form.distribution)
        if form.text is None and not path.exists():
            raise OperatorError(f"The stored reference {path} is gone. Put it back, or start again with --fresh.")
        tokens, first = (stored_tokens(path), 0) if form.text is None else self._tokens_of(call, form.text)
        if not first < len(tokens) <= self._speaker.context:
            return Reply(
                failure=f"a text of {len(tokens):,} tokens cannot be scored in a context of {self._speaker.context:,}"
            )
        context = self._context_for(len(tokens))
        try:
            if form.text is None:
                return Reply(scored=compare_with_reference(context, path))
            return Reply(scored=store_reference(context, tokens, first, path))
        except BrokenLogits:
            return Reply(failure="the model computes NaN or infinity")

    def _tokens_of(self, call: Call, text: str) -> tuple[list[int], int]:
        """And the first that is scored."""
        vocabulary = self._speaker.vocabulary
        if not call.prompt.messages:
            return vocabulary.encode_prompt(vocabulary.as_plain_text(text)), 1
        prompt = self._speaker.render(call.prompt.messages, thinking=False)
        return vocabulary.encode_prompt(prompt + SEAM + vocabulary.as_plain_text(text)), len(
            vocabulary.encode_prompt(prompt)
        )
