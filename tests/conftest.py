import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from appliance.scheduler import endpoints
from tests.support.chat import ChatServer
from tests.support.cli import appliance_json
from tests.support.gpus import build_simulated_gpu
from tests.support.hub import Hub
from tests.support.shapes import MODELS, write
from tests.support.tiny_models import write_tiny_model

ROOT = Path(__file__).parents[1]
REAL_STORE = ROOT / ".models_cache"

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the user's lock, store or caches."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("APPLIANCE_HOME", str(tmp_path / "store"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    for name in [name for name in os.environ if name.endswith("_API_KEY")] + ["HF_TOKEN", "HF_HUB_CACHE"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def real_models(tmp_path_factory):
    """Paths of the demo's models by lock name, downloaded and built once, as the committed lock pins them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("pull"))
        patch.setenv("APPLIANCE_HOME", str(REAL_STORE))
        shutil.copy(ROOT / "models.lock", ".")
        return {model["name"]: Path(model["paths"][0]) for model in appliance_json("pull")["models"]}


@pytest.fixture
def real_store(real_models, own_folders, monkeypatch):
    monkeypatch.setenv("APPLIANCE_HOME", str(REAL_STORE))
    shutil.copy(ROOT / "models.lock", ".")


@pytest.fixture
def tiny_field():
    """Three files of three families, as [[models]] tables."""
    return [
        {"model": str(write_tiny_model(Path(f"{name}.gguf"), kind, seed=seed, name=name))}
        for seed, (name, kind) in enumerate([("llama", "dense"), ("gemma", "sliding-window"), ("qwen", "hybrid")])
    ]


@pytest.fixture(scope="session")
def simulated_gpu(tmp_path_factory):
    return build_simulated_gpu(tmp_path_factory.mktemp("gpu") / "simulated-gpu.so")


@pytest.fixture
def simulate(simulated_gpu, monkeypatch):
    """Gives the processes that start from now on cards of so many MiB, and hides the real ones."""

    def with_cards(*sizes, **settings):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        monkeypatch.setenv("GGML_BACKEND_PATH", str(simulated_gpu))
        for name, value in {"mib": ",".join(map(str, sizes)), **settings}.items():
            monkeypatch.setenv(f"SIMULATED_GPU_{name.upper()}", str(value))

    return with_cards


@pytest.fixture(scope="session")
def real_shapes(tmp_path_factory):
    """Paths by name. They can be planned for, but not loaded."""
    folder = tmp_path_factory.mktemp("shapes")
    return {name: write(folder / f"{name}.gguf", *model(), vocabulary=300) for name, model in MODELS.items()}


@pytest.fixture
def hub(monkeypatch):
    with Hub() as stand_in:
        monkeypatch.setenv("HF_ENDPOINT", stand_in.url)
        yield stand_in


@pytest.fixture
def server():
    with ChatServer() as stand_in:
        yield stand_in


@pytest.fixture
def short_pauses(monkeypatch):
    """Before an endpoint is asked again: a thousandth of the real ones."""
    monkeypatch.setattr(endpoints, "OUTAGE_PAUSES_S", tuple(pause_s / 1000 for pause_s in endpoints.OUTAGE_PAUSES_S))
    monkeypatch.setattr(endpoints, "RETRY_PAUSE_S", 0)


@pytest.fixture
def gguf(tmp_path):
    """Makes the bytes of a real, tiny model."""
    return lambda seed=0, **settings: write_tiny_model(tmp_path / "made.gguf", seed=seed, **settings).read_bytes()


@pytest.fixture
def visit():
    """Opens an address in a real browser, which must report no error and fetch nothing but pages."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no chromium on PATH; .ci/run installs it")
    with ExitStack() as stack:
        trouble = []

        def opened(address, **view):
            # Started only now: its event loop would be in the way of a run's.
            page = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium).new_page(**view)
            page.on("console", lambda message: trouble.append(message.text))
            page.on("pageerror", trouble.append)
            page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
            page.goto(address)
            return page

        yield opened
        assert trouble == []


@pytest.fixture
def ctrl_c():
    """A test run that was started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
