"""Reads, compares, converts and quantizes GGUF files."""
