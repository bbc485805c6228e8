"""Tells a model's families from its names."""

import re

# These match names, since an architecture is no family: `llama` also covers Mistral and SmolLM.
_NAMES = {
    "claude": "claude",
    "command": "command[-_ ]?[ra]|aya",
    "deepseek": "deepseek",
    "ernie": "ernie",
    "exaone": "exaone",
    "falcon": "falcon",
    "gemini": "gemini",
    "gemma": "(?:code|med|pali)?gemma",
    "glm": "(?:chat)?glm",
    "gpt": "(?:chat)?gpt|^o[1-9]",
    "granite": "granite",
    "grok": "grok",
    "kimi": "kimi",
    "lfm": "lfm",
    "llama": "(?:code)?llama(?![-_.]?cpp)",
    "minimax": "minimax",
    "mistral": "(?:mis|mix|minis|magis|devs|codes|pix)tral",
    "nemotron": "nemotron",
    "olmo": "olmo",
    "phi": "phi",
    "qwen": "qwen|qwq",
    "smollm": "smollm",
    "yi": "yi",
}
ANY_FAMILY = "|".join(_NAMES.values())
_PATTERNS = {family: re.compile(rf"(?<![a-z])(?:{names})(?![a-z])") for family, names in _NAMES.items()}


def families_in(*names: str) -> tuple[str, ...]:
    """Returns every family that the names mention: a DeepSeek distill of Qwen has two."""
    return tuple(family for family, pattern in _PATTERNS.items() if any(pattern.search(n.casefold()) for n in names))


def stated_family(text: str) -> str:
    """Normalizes a family that a user typed. "Qwen3.5" must equal "qwen", or relatives could judge each other."""
    typed = text.strip().casefold()
    stem = re.sub(r"[-_ ]?\d(\.\d+)?$", "", typed)
    return next((family for family, pattern in _PATTERNS.items() if pattern.fullmatch(stem)), typed)
