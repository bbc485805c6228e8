"""Backends answer calls: llama.cpp in a child process, or a server."""
