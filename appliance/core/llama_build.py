"""Finds what llama.cpp was built for without loading it, and words the remedy when it cannot be loaded."""

import shlex
import shutil
import sys
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

_GPU_BACKENDS = ("cuda", "hip", "vulkan", "sycl", "metal")


def gpu_backend() -> str | None:
    spec = find_spec("llama_cpp")
    libraries = Path(spec.origin or "").with_name("lib") if spec else Path()
    return next((name for name in _GPU_BACKENDS if any(libraries.glob(f"libggml-{name}.*"))), None)


def rebuild_command(backend: str | None) -> str:
    try:
        package = f"llama-cpp-python=={version('llama-cpp-python')}"
    except PackageNotFoundError:
        package = "llama-cpp-python"
    command = shlex.join(
        [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-cache-dir", "--no-deps", package]
    )
    lacks_toolkit = backend == "cuda" and not shutil.which("nvcc")
    toolkit = "Install the CUDA toolkit, put nvcc on PATH, then: " if lacks_toolkit else ""
    options = f"-DGGML_{backend.upper()}=on -DGGML_RPC=on" if backend else "-DGGML_RPC=on"
    return f'{toolkit}CMAKE_ARGS="{options}" {command}'


def load_failure(error: str) -> str:
    """Explains an error from importing llama_cpp."""
    if "libcuda.so" in error:
        return (
            "llama.cpp was built for CUDA, but there is no NVIDIA driver here (libcuda.so.1 is missing). Install the "
            f"driver, or start the container with --gpus all. To use the CPU instead: {rebuild_command(None)}"
        )
    return f"llama.cpp cannot be loaded ({error}). Build it again: {rebuild_command(gpu_backend())}"
