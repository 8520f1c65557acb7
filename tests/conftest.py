import shutil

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


@pytest.fixture
def browser():
    """Playwright's handle on the system's Chromium, which can resolve no name and so stays on loopback."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    require(program, "needs Chromium on the PATH")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=program, args=["--no-proxy-server", rules]) as chromium:
            yield chromium
