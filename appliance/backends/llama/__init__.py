"""The local engine. Only the worker process imports llama.cpp."""
