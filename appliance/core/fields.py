"""The kinds of value in users' files, and their limits."""

from typing import Annotated

from pydantic import BeforeValidator, Field

MAX_MODELS = 64
MAX_QUESTIONS = 1000

Text = Annotated[str, Field(min_length=1, max_length=100_000)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Tokens = Annotated[int, Field(ge=1, le=1_000_000)]
AnyCase = BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
