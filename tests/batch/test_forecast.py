import pytest

from hpcmfp.batch import forecast
from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.store import Round


@pytest.fixture(autouse=True)
def _rows_take_a_minute(monkeypatch):
    monkeypatch.setattr(forecast, "_row_seconds", lambda work: 60.0)


@pytest.mark.parametrize(
    ("rounds", "minutes_on_ten_cores", "fewest_minutes", "useful_cores"),
    [
        ([Round("a", 20, 1, {}, None), Round("b", 2, 1, {}, None)], 2.2, 1, 20),
        ([Round(group, 2, 1, {}, None) for group in ("wave1/runs", "wave1/fast_runs", "wave2/runs")], 2, 2, 4),
        ([Bound("round1/model0", 3, 1, {}, None, factor=4), Bound("round2/model0", 100, 1, {}, None)], 14, 5, 67),
    ],
)
def test_stages_follow_one_another(rounds, minutes_on_ten_cores, fewest_minutes, useful_cores):
    found = forecast.forecast(rounds, cores=10, threads=1)
    assert found["hours"] * 60 == pytest.approx(minutes_on_ten_cores, rel=1e-3)
    assert found["critical_path_seconds"] / 60 == pytest.approx(fewest_minutes, rel=1e-3)
    assert found["useful_cores"] == pytest.approx(useful_cores, abs=1)
