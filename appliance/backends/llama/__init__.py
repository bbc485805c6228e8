"""Runs GGUF files through llama.cpp, which only worker processes import."""
