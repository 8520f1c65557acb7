"""What a catchment's record of flow adds to a history match: forecasts that learn from hindcasts, and a hydrograph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Variable
from hpcmfp.bayes_linear.hindcasts import Hindcasts, learn
from hpcmfp.fuse.bands import misfit
from hpcmfp.studies.catchment.hydrograph import hydrograph_variables, sample_size
from hpcmfp.studies.catchment.like_windows import ErrorScale, like_windows
from hpcmfp.studies.catchment.simulator import Catchment
from hpcmfp.studies.catchment.windows import Window
from hpcmfp.studies.history.config import MatchedOutput, absolute

_KEPT_SHARE = 0.25  # of the candidate runs: those that fit the past best
_FEWEST_RUNS = 8  # for a covariance between windows
_RUNS_IN_A_TASK = 64
_FEWEST_WINDOWS = 2
_LEAST_PRIOR = 0.02  # of a typical value, for an external sd of zero
_CONTRADICTION = 2.0  # times the sd that the user judged


class _Forecast(NamedTuple):
    output: MatchedOutput
    windows: list[Window]  # the like ones, then its own
    years: np.ndarray


def _learn(catchment: Catchment, task: tuple[_Forecast, np.ndarray]) -> dict[str, Any]:
    """From the runs' values, as (unperturbed and perturbed, run, window)."""
    (output, windows, years), values = task
    forcing = catchment.forcing
    assert forcing.flow is not None
    observed = np.array([window.summarise(forcing.flow, forcing) for window in windows[:-1]])
    scale = ErrorScale.of(windows[-1].output.statistic, observed)

    def scaled(sd: float | str | None) -> float:
        return scale.sd_onto(absolute(sd, scale.typical))

    plain, perturbed = scale.onto(values)
    change = perturbed - plain
    internal = change.mean(axis=0), change.var(axis=0)
    if output.internal_sd is not None:
        internal = np.zeros(len(years)), np.full(len(years), scaled(output.internal_sd) ** 2)
    judged = scaled(output.external_sd)
    prior_sd = judged or (_LEAST_PRIOR if scale.proportional else _LEAST_PRIOR * scale.typical)
    system, external = learn(
        Hindcasts(plain, *internal, years, scale.onto(observed)), prior_sd, scaled(output.measurement_sd)
    )
    expectation, sd = scale.moments_back(*system)
    lower, upper = scale.back(system.mean + 1.96 * np.sqrt(system.variance) * np.array([-1, 1])).tolist()
    same_season = observed[np.isclose(years[:-1], years[:-1].round())]
    hindcast = {
        "windows": len(observed),
        "log_scale": scale.proportional,
        "judged_sd": judged,
        "discrepancy_mean": external.mean,
        "discrepancy_sd": float(np.sqrt(external.variance)),
        "contradicts": bool(np.sqrt(external.mean**2 + external.variance) > _CONTRADICTION * prior_sd),
        "past_mean": float(same_season.mean()) if len(same_season) else None,
        "lower": lower,
        "upper": upper,
    }
    return {"expectation": expectation, "sd": sd, "hindcast": hindcast}


class FlowRecord:
    """Of the observed flow, it uses only the past: nothing from a forecast's window, or after the forecasts begin.

    Where a window that is matched comes after the first forecast, the past runs on to its end for later forecasts.
    """

    def __init__(
        self, catchment: Catchment, outputs: Mapping[str, MatchedOutput], usable: bool, hindcast: bool
    ) -> None:
        self.catchment = catchment
        self.outputs = outputs
        self.usable = usable and catchment.forcing.flow is not None
        self.hindcast = hindcast and self.usable
        future = [catchment.windows[name].steps for name, output in outputs.items() if output.forecast]
        matched = [catchment.windows[name].steps for name, output in outputs.items() if not output.forecast]
        steps = np.arange(len(catchment.forcing.time))
        self.first_forecast = min((window[0] for window in future), default=len(steps))
        self.past = (steps >= catchment.warm_up) & (steps < max([self.first_forecast, *(w[-1] + 1 for w in matched)]))
        for window in future:
            self.past[window] = False
        if catchment.forcing.flow is not None:
            self.past &= ~np.isnan(catchment.forcing.flow)

    def _forecasts(self) -> dict[str, _Forecast]:
        found = {}
        for name, output in self.outputs.items():
            window = self.catchment.windows[name]
            if self.hindcast and output.forecast and not window.is_efficiency:
                like, years = like_windows(window, self.catchment.forcing, self.past)
                if len(like) >= _FEWEST_WINDOWS:
                    found[name] = _Forecast(output, [*like, window], np.append(years, 0.0))
        return found

    def _misfit(self, until: int, x: np.ndarray) -> np.ndarray:
        catchment = self.catchment
        steps = np.flatnonzero(self.past[:until])
        assert catchment.forcing.flow is not None
        runs = (catchment.discharge(x[rows], steps=until) for rows in catchment.batches(len(x), until))
        return np.concatenate([misfit(flow[:, steps], catchment.forcing.flow[steps]) for flow in runs])

    def _values(self, windows: Sequence[Window], task: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Each run has a perturbation of its own."""
        x, draws = task
        catchment = self.catchment.changed(windows=dict(enumerate(windows)))
        plain = catchment.summaries(x)
        return np.array([plain, catchment.summaries(x, draws) if catchment.perturbations else plain])

    def forecasts(self, engine: Engine, points: np.ndarray) -> dict[str, dict[str, Any]]:
        """Those that have like windows enough, from runs of FUSE itself at the points that fit the past best."""
        if not (wanted := self._forecasts()):
            return {}
        x = points[:, : len(self.catchment.inputs)]
        until = min(int(forecast.windows[-1].steps[0]) for forecast in wanted.values())
        parts = np.array_split(x, -(-len(x) // _RUNS_IN_A_TASK))
        misfits = np.concatenate(engine.map("hindcast fits", partial(self._misfit, until), parts))
        x = x[np.argsort(misfits, kind="stable")[: max(round(_KEPT_SHARE * len(x)), _FEWEST_RUNS)]]

        def key(window: Window) -> tuple[Any, ...]:
            return window.output.statistic, window.output.exceedance, window.output.days, window.steps.tobytes()

        distinct = {key(window): window for forecast in wanted.values() for window in forecast.windows}
        columns = {each: column for column, each in enumerate(distinct)}
        rows = np.array_split(np.arange(len(x)), -(-4 * len(x) // _RUNS_IN_A_TASK))
        run = partial(self._values, list(distinct.values()))
        values = np.concatenate(engine.map("hindcast runs", run, [(x[some], some) for some in rows]), axis=1)
        values = values[:, np.isfinite(values).all(axis=(0, 2))]
        if values.shape[1] < _FEWEST_RUNS:
            return {}
        tasks = [(one, values[..., [columns[key(window)] for window in one.windows]]) for one in wanted.values()]
        return dict(zip(wanted, engine.map("hindcasts", partial(_learn, self.catchment), tasks), strict=True))

    def hydrograph(self, samples: Sequence[tuple["FlowRecord", np.ndarray]]) -> dict[str, Variable]:
        """From points of each structure's region. Runs and bands are judged by the flow before the first forecast."""
        each = -(-sample_size(self.catchment) // len(samples))
        runs = [one.catchment.discharge(x[:each, : len(one.catchment.inputs)]) for one, x in samples]
        past = np.flatnonzero(self.past[: self.first_forecast])
        return hydrograph_variables(self.catchment, np.concatenate(runs), past, learn=self.usable)
