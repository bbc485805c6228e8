"""Generates the reply to one call: perhaps reasoning, then text or the probabilities of a Choice's options.

`steps` yields the tokens to evaluate next and is sent the logits that follow them, so that the batcher can
interleave many sequences.
"""

import time
from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from itertools import takewhile

from appliance.backends.llama.formatter import ChatFormatter
from appliance.backends.llama.grammar import GrammarError, grammar_for
from appliance.backends.llama.native import Logits
from appliance.backends.llama.sampling import BrokenLogits, Grammar, Sampler
from appliance.core.calls import Call, Choice, Details, Message, Prompt, Reply

Steps = Generator[list[int], Logits, Reply]

# A model that gives the options less probability is about to say something else, and their ratio is noise.
# The least measured on the demo's models is 0.09, for a 135M model at 2 bits.
LEAST_OPTION_MASS = 0.001

_MARKER_TOKENS = 32  # reserved at least, for the markers between reasoning and answer
_LEAST_OUTPUT_TOKENS = 16


class TooLong(Exception):
    pass


class TokenSequence:
    def __init__(self, call: Call, formatter: ChatFormatter) -> None:
        self.key, prompt = call.key, call.prompt
        self._form = prompt.form
        self._vocabulary = formatter.vocabulary
        self._style = formatter.style
        self._end_of_answer = self._vocabulary.marker_token(formatter.end)
        self._budget = prompt.generation.thinking_tokens
        self._limit = 1 if isinstance(self._form, Choice) else prompt.generation.max_tokens
        self._reasoning: list[int] = []
        self._output_tokens = 0
        self._first_token_at: float | None = None

        thinking = bool(self._budget)
        # A grammar or a Choice leaves the model no way to open its reasoning itself.
        text, self._starts_in_reasoning = formatter.prompt(
            prompt.messages, thinking=thinking, insist=self._form is not None
        )
        self._lead, self._options = self._tokenize_choice(self._style.closing if self._starts_in_reasoning else text)
        self.tokens = self._vocabulary.encode_prompt(text.rstrip(" "))
        if not self._starts_in_reasoning:
            self.tokens += self._lead
        self._sampler = Sampler(
            prompt.generation, call.seed, self._vocabulary.size, self.tokens, self._suppressed(prompt)
        )
        markers = self._vocabulary.encode_continuation(self._style.opener + self._style.closing)
        self._marker_tokens = max(_MARKER_TOKENS, len(markers) + len(self._lead) + max(map(len, [[], *self._options])))
        self._fit_into(formatter.context)
        self.is_conversation = prompt.continued
        follow_up = _follow_up(prompt)
        self.next_prompt = (
            self._vocabulary.encode_prompt(formatter.render(follow_up, thinking=thinking)) if follow_up else None
        )

    @property
    def generates(self) -> bool:
        return self._starts_in_reasoning or not isinstance(self._form, Choice)

    @property
    def most_tokens(self) -> int:
        """The length that it can reach."""
        return len(self.tokens) + self._budget + self._limit + self._marker_tokens

    def _suppressed(self, prompt: Prompt) -> list[int]:
        """A timed call may not end early, so that all files are timed on the same number of tokens."""
        if prompt.timed and prompt.form is None:
            return [*self._vocabulary.suppressed, *self._vocabulary.eog_tokens, *filter(None, [self._end_of_answer])]
        return self._vocabulary.suppressed

    def _tokenize_choice(self, before: str) -> tuple[list[int], list[list[int]]]:
        """Returns the options' common first tokens, and each one's rest. A space may belong to lead or option."""
        if not isinstance(self._form, Choice):
            return [], []
        bare = before.rstrip(" ")  # a prompt's last space belongs to the word that follows
        start = before[len(bare) :] + self._form.lead
        paths = [self._vocabulary.encode_after(bare, start + option) for option in self._form.options]
        lead = [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, zip(*paths, strict=False))]
        return lead, [path[len(lead) :] for path in paths]

    def _fit_into(self, context: int) -> None:
        """Shortens the output to fit the context. The prompt is never cut."""
        spare = context - len(self.tokens) - self._marker_tokens
        if spare < min(self._limit, _LEAST_OUTPUT_TOKENS):
            raise TooLong(f"the prompt has {len(self.tokens):,} tokens, too many for a context of {context:,}")
        self._budget = min(self._budget, max(spare - self._limit, spare // 2))
        self._limit = min(self._limit, spare - self._budget)

    def steps(self, logits: Logits, started_at: float) -> Steps:
        """Starts from the logits after the prompt."""
        try:
            if self._starts_in_reasoning:
                logits = yield from self._reason(logits)
            reply = yield from (self._score_options(logits) if isinstance(self._form, Choice) else self._write(logits))
        except BrokenLogits as error:
            return Reply(failure=str(error))
        except GrammarError as error:
            return Reply(failure=f"the reply cannot be held to its schema: {error}")
        except _EndedInReasoning:
            reply = Reply(failure="it gave no verdict after reasoning") if self._options else Reply()
        reasoning = self._vocabulary.detokenize(self._reasoning).decode(errors="replace")
        return replace(
            reply,
            reasoning=reasoning.partition(self._style.closer.strip())[0].strip(),
            prompt_tokens=len(self.tokens),
            output_tokens=self._output_tokens,
            latency_s=time.perf_counter() - started_at,
            first_token_s=self._first_token_at and self._first_token_at - started_at,
        )

    def _choose(self, logits: Logits, grammar: Grammar | None = None) -> int:
        token = self._sampler.choose(logits, grammar)
        self._first_token_at = self._first_token_at or time.perf_counter()
        return token

    def _reason(self, logits: Logits) -> Generator[list[int], Logits, Logits]:
        closer, tail = self._style.closer.strip().encode(), b""
        before_answer = self._style.before_answer.rstrip(" ")
        while len(self._reasoning) < self._budget:
            token = self._choose(logits)
            tail = tail[-len(closer) :] + self._vocabulary.detokenize([token])
            # Where reasoning is a message of its own, its closing marker may be an EOG token.
            if self._vocabulary.is_eog(token) and closer not in tail:
                raise _EndedInReasoning
            self._reasoning.append(token)
            self._output_tokens += 1
            if closer in tail:
                lacking = before_answer.removeprefix(tail.partition(closer)[2].decode(errors="ignore"))
                return (yield [token, *self._vocabulary.encode_continuation(lacking), *self._lead])
            logits = yield [token]
        # The budget is spent: close the reasoning for the model, so that it answers with what it has.
        return (yield self._vocabulary.encode_continuation(self._style.closer + before_answer) + self._lead)

    def _write(self, logits: Logits) -> Steps:
        grammar = Grammar(self._vocabulary, grammar_for(self._form)) if isinstance(self._form, dict) else None
        opener = self._style.opener.strip().encode()
        may_open = grammar is None and not self._starts_in_reasoning
        end_of_answer = None if grammar else self._end_of_answer  # the grammar ends the answer
        answer: list[int] = []
        cut_off = False
        while not self._vocabulary.is_eog(token := self._choose(logits, grammar)) and token != end_of_answer:
            answer.append(token)
            self._output_tokens += 1
            if may_open:
                start = self._vocabulary.detokenize(answer).lstrip()
                may_open = opener.startswith(start) and start != opener
                if start.startswith(opener):
                    answer = []
                    logits = yield from self._reason((yield [token]))
                    continue
            if cut_off := len(answer) >= self._limit:
                break
            logits = yield [token]
        text = self._vocabulary.detokenize(answer, markers=False).decode(errors="replace")
        return Reply(text=text.strip().removesuffix(self._style.after_answer).rstrip(), cut_off=cut_off)

    def _would_reason(self, logits: Logits) -> bool:
        """Whether it opens its reasoning unasked, which it can only at the reply's first token."""
        if self._lead or self._starts_in_reasoning:
            return False
        return self._vocabulary.detokenize([int(logits.argmax())]).strip() == self._style.opener.strip().encode()

    def _score_options(self, logits: Logits) -> Steps:
        """Evaluates only the tokens that options share: "1" and "10" take a second step."""
        if self._would_reason(logits):
            logits = yield self._vocabulary.encode_continuation(self._style.opener + self._style.closing)
        weights = [0.0] * len(self._options)
        open_options, reached, depth = list(range(len(weights))), 1.0, 0
        while open_options:
            probabilities = self._sampler.probabilities(logits)
            by_token: dict[int, list[int]] = defaultdict(list)
            for option in open_options:
                if len(self._options[option]) > depth:
                    by_token[self._options[option][depth]].append(option)
            for option in open_options:
                path = self._options[option]
                probability = (
                    probabilities[path[depth]] if len(path) > depth else 1 - probabilities[list(by_token)].sum()
                )
                weights[option] = reached * max(float(probability), 0.0)
            shared = [(token, options) for token, options in by_token.items() if len(options) > 1]
            if not shared:
                break
            [(token, open_options)] = shared
            reached, depth = reached * float(probabilities[token]), depth + 1
            logits = yield [token]
        details = Details(option_mass=(total := sum(weights)))
        if total < LEAST_OPTION_MASS:
            failure = f"it gave no verdict: its options together have a probability under {LEAST_OPTION_MASS:g}"
            return Reply(failure=failure, details=details)
        return Reply(probabilities=tuple(weight / total for weight in weights), details=details)


def _follow_up(prompt: Prompt) -> list[Message] | None:
    """Makes up a later call, to show which of this one's tokens will come again."""
    if prompt.continued:
        return [*prompt.messages, Message("assistant", "Yes."), Message("user", "Why?")]
    if prompt.shared_prefix:
        *earlier, last = prompt.messages
        return [*earlier, Message(last.role, f"{prompt.shared_prefix}Why?")]
    return None


class _EndedInReasoning(Exception):
    pass
