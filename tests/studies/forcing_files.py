"""Write and load small forcing files."""

import pandas as pd

from hpcmfp.config import validate
from hpcmfp.forcing.series import ForcingSection, load_forcing

SERIES = "rain", "pet", "flow"


def series(column, units="mm/day", **settings):
    return {"column": column, "units": units, **settings}


def load(base=None, **settings):
    base = base or {"path": "data.csv"} | {name: series(name) for name in SERIES}
    return load_forcing(validate(ForcingSection, base | settings, "forcing"))


def write(time, path="data.csv", **columns):
    pd.DataFrame({"time": time} | (dict.fromkeys(SERIES, 1.0) | columns)).to_csv(path, index=False)


def hours(count, start="2003-01-01", step="h"):
    return pd.date_range(start, periods=count, freq=step)
