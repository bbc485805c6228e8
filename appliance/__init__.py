"""Pin, run and rank GGUF files on your own workstation."""

__version__ = "0.2.0"
