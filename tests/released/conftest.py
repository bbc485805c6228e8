import pytest

from tests.released.unpacking import unpack


@pytest.fixture
def written(tmp_path, server):
    """What the release wrote. The working folder and the store are the release's."""
    return unpack(tmp_path, server.url)
