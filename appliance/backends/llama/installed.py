"""What the installed engine is, found without loading it."""

from importlib.util import find_spec
from pathlib import Path

_GPU_BACKENDS = ("cuda", "hip", "vulkan", "sycl", "metal")


def gpu_backend() -> str | None:
    spec = find_spec("llama_cpp")
    libraries = Path(spec.origin or "").with_name("lib") if spec else Path()
    return next((name for name in _GPU_BACKENDS if any(libraries.glob(f"libggml-{name}.*"))), None)
