import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED, require

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def shared():
    require(SHARED.is_dir(), "needs the reference data in ../shared, which may not be redistributed")
    return SHARED


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
