"""What a GGUF file holds, how two differ, and how one is converted and quantized."""
