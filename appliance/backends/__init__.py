"""What answers a call: llama.cpp in a child process, or a server."""
