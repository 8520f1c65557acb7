"""What a store keeps so that its report can draw the rain and flow beside a sample of runs."""

import numpy as np

from hpcmfp.batch.store.store import Variable
from hpcmfp.fuse.statistics import nash_sutcliffe
from hpcmfp.studies.catchment.simulator import Catchment

QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95

_MOST_RUNS, _MOST_VALUES = 200, 2**23


def sample_size(catchment: Catchment) -> int:
    return int(np.clip(_MOST_VALUES // len(catchment.forcing.time), 8, _MOST_RUNS))


def hydrograph_variables(catchment: Catchment, discharge: np.ndarray, until: int | None = None) -> dict[str, Variable]:
    """From (run, time). The good and the poor run have the best and worst NSE from the warm-up `until` that step."""
    forcing, discharge = catchment.forcing, discharge[~np.isnan(discharge[:, 0])]
    seconds = forcing.time.astype(np.int64)
    variables = {
        "time": Variable(("time",), seconds, "the start of the step", units="seconds since 1970-01-01"),
        "warming_up": Variable(("time",), np.arange(len(seconds)) < catchment.warm_up, "whether outputs ignore it"),
        "rain": Variable(("time",), forcing.rain, "mm/day"),
        "pet": Variable(("time",), forcing.pet, "potential evaporation, mm/day"),
    }
    if len(discharge):
        bands = np.quantile(discharge, QUANTILES, axis=0)
        variables["band"] = Variable(("band",), np.array(QUANTILES), "quantile")
        variables["flow_bands"] = Variable(("band", "time"), bands, f"of {len(discharge)} runs, mm/day")
    if forcing.flow is not None:
        variables["observed_flow"] = Variable(("time",), forcing.flow, "mm/day")
        seen = catchment.warm_up + np.flatnonzero(~np.isnan(forcing.flow[catchment.warm_up : until]))
        if len(discharge) and len(np.unique(forcing.flow[seen])) > 1:
            scores = nash_sutcliffe(discharge[:, seen], forcing.flow[seen])
            for name, run in ("good_flow", scores.argmax()), ("poor_flow", scores.argmin()):
                variables[name] = Variable(("time",), discharge[run], f"a run with NSE {scores[run]:.2f}", "mm/day")
    return variables
