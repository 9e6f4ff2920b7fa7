import pytest

from blade_tpu.storage import files
from tests.fake_bucket import bucket  # noqa: F401


@pytest.fixture
def disk(tmp_path):
    return files.folder_path(tmp_path)


@pytest.fixture
def remote(request):
    return files.folder_path(request.getfixturevalue("bucket").url) / "run"


@pytest.fixture(params=["disk", "remote"])
def folder(request):
    """A run's folder on a disk, and then in the fake bucket."""
    return request.getfixturevalue(request.param)
