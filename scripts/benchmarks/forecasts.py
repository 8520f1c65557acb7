"""Held-out forecasts of quarterly totals and peaks on every daily catchment, with default settings.

python -m scripts.benchmarks.forecasts [FOLDER]

Each study matches the totals and peaks of up to five years, and forecasts the record's last years. The stores are kept
in FOLDER if one is given.
"""

import contextlib
import io
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas

import hpcmfp
from scripts.benchmarks.catchments import CATCHMENTS

# The first year of forcing, the first that is matched, the first that is forecast, and the last.
YEARS = {
    "SPOTPY": (2012, 2013, 2015, 2016),
    "Marsh Creek": (2000, 2001, 2002, 2002),
    "CAMELS-GB 73014": (1999, 2000, 2005, 2008),
    "CAMELS-GB 33029": (1999, 2000, 2005, 2008),
    "LamaH 1145": (2002, 2008, 2013, 2017),
    "Bow": (2007, 2013, 2018, 2022),
}


def config_of(name):
    first, matched, forecast, last = YEARS[name]
    past = {"start": f"{matched}-01-01", "end": f"{forecast - 1}-12-31", "every": "year"}
    future = {"start": f"{forecast}-01-01", "every": "quarter", "forecast": True}
    outputs = {
        f"{label}{kind}": window | {"statistic": statistic, "measurement_sd": "5%", "external_sd": "10%"}
        for label, window in (("year_", past), ("", future))
        for kind, statistic in (("total", "log_total"), ("peak", "log_max"))
    }
    forcing = CATCHMENTS[name] | {"start": f"{first}-01-01", "end": f"{last}-12-31"}
    return {"study": "history_match", "seed": 1, "forcing": forcing, "perturbations": {}, "outputs": outputs}


def errors_of(result):
    rows = []
    for entry in result["forecast"].values():
        if entry["observed"] is not None:
            judged = entry["hindcast"]["as_judged"] or {"expectation": np.nan, "sd": np.nan}
            rows.append(
                {
                    "error": entry["observed"] - entry["expectation"],
                    "sd": np.hypot(entry["sd"], entry["measurement_sd"]),
                    "of_past_mean": entry["observed"] - entry["hindcast"]["past_mean"],
                    "judged_covers": abs(entry["observed"] - judged["expectation"])
                    <= 2 * np.hypot(judged["sd"], entry["measurement_sd"]),
                }
            )
    return pandas.DataFrame(rows)


def days_in_band(result, name):
    held_out = result.to_xarray().sel(time=slice(str(YEARS[name][2]), None))
    flow, bands = held_out["observed_flow"].values, held_out["flow_bands"].values
    return ((bands[0] <= flow) & (flow <= bands[-1]))[~np.isnan(flow)]


def row(name, found, inside):
    rms = np.sqrt((found**2).mean())
    distance = (found["error"] / found["sd"]).abs()
    cells = [name, len(found), found["judged_covers"].sum(), (distance <= 2).sum(), f"{distance.max():.1f}"]
    cells += [f"{rms['sd'] / rms['error']:.2f}", f"{rms['error'] / rms['of_past_mean']:.2f}", f"{inside.mean():.0%}"]
    return f"| {' | '.join(map(str, cells))} |"


def main(folder):
    print(
        "| catchment | forecasts | within 2 sd, as judged | within 2 sd | worst, in sd | sd over error "
        "| error over that of the past years' mean | days in the 90% band |"
    )
    errors, days = [], []
    for name in YEARS:
        start = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            result = hpcmfp.run(config_of(name), Path(folder) / f"{name}.zarr", workers=1)
        errors.append(errors_of(result))
        days.append(days_in_band(result, name))
        left = result["waves"][-1]["volume"]
        print(row(name, errors[-1], days[-1]), f"{left:.1g} left, {time.process_time() - start:.0f} s", flush=True)
    print(row("all", pandas.concat(errors), np.concatenate(days)))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
