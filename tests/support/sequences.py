"""Sequences on a real tokenizer, with the model's next token chosen by the test."""

from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import llama_cpp
import numpy as np

from appliance.backends.llama.formatter import formatter_of
from appliance.backends.llama.native import NativeModel
from appliance.backends.llama.sequence import TokenSequence
from appliance.core.calls import Call, Prompt, exchange
from appliance.core.models import Generation
from tests.support.scripted import local
from tests.support.tiny_models import CHATML, write_tiny_model

END_OF_TURN = 4
THINKING = Generation(50, thinking=True, thinking_budget=10)


def formatter_with(template=CHATML, **tokens):
    with TemporaryDirectory() as folder:
        path = write_tiny_model(Path(folder) / "tiny.gguf", template=template, **tokens)
        model = NativeModel(path, vocabulary_only=True)
    return formatter_of(model, "it", date(2027, 3, 4), 2**15)


def sequence_of(formatter, text="Hi", generation=None, form=None):
    prompt = Prompt(exchange("Rules.", text), generation or Generation(50), form)
    return TokenSequence(Call("key", local("it"), prompt, 1), formatter)


def logits_of(vocabulary, probabilities):
    """`chances` are by the text of a token. No other token has any."""
    logits = np.full(llama_cpp.llama_vocab_n_tokens(vocabulary.pointer), -np.inf, np.float32)
    for text, probability in probabilities.items():
        [token] = vocabulary.encode_continuation(text)
        logits[token] = np.log(probability) if probability else -np.inf
    return logits


def generate(sequence, vocabulary, *texts):
    """The model wants to say each text in turn.

    It goes on to the next when it has said all of one, or when something is put in its mouth.
    """
    scripts = [vocabulary.encode_continuation(text) for text in texts]
    fed = []

    def logits():
        wanted = np.zeros(llama_cpp.llama_vocab_n_tokens(vocabulary.pointer), np.float32)
        wanted[scripts[0].pop(0) if scripts[0] else END_OF_TURN] = 30
        return wanted

    steps = sequence.steps(logits(), 0.0)
    try:
        tokens = next(steps)
        while True:
            fed += tokens
            if (len(tokens) > 1 or not scripts[0]) and len(scripts) > 1:
                scripts.pop(0)
            tokens = steps.send(logits())
    except StopIteration as end:
        # SentencePiece puts a space after every marker.
        return end.value, vocabulary.detokenize(fed).decode(errors="replace").replace("> ", ">")
