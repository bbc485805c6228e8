"""Scores the tokens that llama-perplexity does: the second half of each chunk of 512."""

import sys
from pathlib import Path
from statistics import fmean

from appliance.backends.llama.native import NativeModel
from appliance.backends.llama.scoring import compare_with_reference, scoring_context, store_reference
from appliance.backends.llama.vocabulary import Vocabulary
from appliance.core.runtime import Runtime
from tests.support.gpus import on_first_card

path, text, folder, chunks, compares = sys.argv[1:]
model = NativeModel(Path(path), on_first_card(Path(path)))
context, stored = scoring_context(model, 1024, Runtime()), [Path(folder, str(n)) for n in range(int(chunks))]
if compares == "True":
    print(fmean(value for each in stored for value in compare_with_reference(context, each).divergences))
else:
    tokens = Vocabulary(model).encode_prompt(Path(text).read_text())
    for number, each in enumerate(stored):
        store_reference(context, tokens[512 * number :][:512], 257, each)
