"""What a store keeps so that its report can draw the rain and flow beside a sample of runs."""

import numpy as np

from hpcmfp.batch.store.store import Variable
from hpcmfp.fuse.bands import FEWEST_DAYS, flow_bands
from hpcmfp.fuse.efficiency import Efficiency
from hpcmfp.studies.catchment.simulator import Catchment

QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95

_MOST_RUNS = 200  # enough for the 5% and 95% bands
_MOST_VALUES = 2**23  # of discharge, which take 64 MiB


def sample_size(catchment: Catchment) -> int:
    return int(np.clip(_MOST_VALUES // len(catchment.forcing.time), 8, _MOST_RUNS))


def hydrograph_variables(
    catchment: Catchment, discharge: np.ndarray, past: np.ndarray, learn: bool
) -> dict[str, Variable]:
    """From (run, time). The observed flow at the steps `past` ranks the runs, and the bands may `learn` from it."""
    forcing = catchment.forcing
    discharge = discharge[~np.isnan(discharge[:, 0])]
    seconds = forcing.time.astype(np.int64)
    variables = {
        "time": Variable(("time",), seconds, "the start of the step", units="seconds since 1970-01-01"),
        "warming_up": Variable(("time",), np.arange(len(seconds)) < catchment.warm_up, "whether outputs ignore it"),
        "rain": Variable(("time",), forcing.rain, "mm/day"),
        "pet": Variable(("time",), forcing.pet, "potential evaporation, mm/day"),
    }
    if forcing.temperature is not None:
        variables["temperature"] = Variable(("time",), forcing.temperature, "of the air, °C")
    if len(discharge):
        bands = np.quantile(discharge, QUANTILES, axis=0)
        variables["band"] = Variable(("band",), np.array(QUANTILES), "quantile")
        variables["flow_bands"] = Variable(("band", "time"), bands, f"of {len(discharge)} runs, mm/day")
    if forcing.flow is None:
        return variables
    variables["observed_flow"] = Variable(("time",), forcing.flow, "mm/day")
    seen = past[~np.isnan(forcing.flow[past])]
    if not len(discharge) or len(np.unique(forcing.flow[seen])) < 2:
        return variables
    scores = Efficiency("nse", forcing.flow[seen])(discharge[:, seen])
    for name, run in ("good_flow", scores.argmax()), ("poor_flow", scores.argmin()):
        variables[name] = Variable(("time",), discharge[run], f"a run with NSE {scores[run]:.2f}", "mm/day")
    if learn and len(seen) * forcing.step_days >= FEWEST_DAYS:
        known = np.full(len(seconds), np.nan)
        known[seen] = forcing.flow[seen]
        bands = flow_bands(discharge, known, forcing.time, forcing.step_days, QUANTILES)
        variables["run_bands"] = variables["flow_bands"]
        variables["flow_bands"] = Variable(("band", "time"), bands, "of the river's flow, with discrepancy, mm/day")
        variables["learnt_from"] = Variable(("time",), ~np.isnan(known), "whether the bands have seen its flow")
    return variables
