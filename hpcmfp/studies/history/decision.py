"""Forecasts under each choice of the decision inputs, and the choice of least expected loss."""

from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.bayes_linear.decisions import Risk, rank, risk
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.bayes_linear.forecasts import adjusted, system_beliefs
from hpcmfp.bayes_linear.implausibility import Predictions, Target, predictions
from hpcmfp.studies.history.loss import Loss
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.space import Space

_MOST_FAILING = 0.25  # a choice under which the simulator fails in more of the region cannot be forecast


@dataclass(frozen=True)
class _Chooser:
    space: Space
    targets: dict[str, Target]
    correlation: np.ndarray
    points: np.ndarray
    predicted: Predictions  # at those points. Only the future's change with the choice
    failures: Failures | None
    loss: Loss | None

    def _losses(self, choice: dict[str, float], draws: np.ndarray) -> np.ndarray:
        assert self.loss
        settings = {name: np.full(len(draws), value) for name, value in choice.items()}
        return self.loss(dict(zip(self.targets, draws.T, strict=True)) | settings)

    def __call__(self, values: np.ndarray) -> tuple[dict[str, Any], Risk | None]:
        choice = dict(zip(self.space.decisions, values.tolist(), strict=True))
        points = self.space.with_choice(self.points, values)
        if self.failures and self.failures.likely(points).mean() > _MOST_FAILING:
            return {"choice": choice, "forecast": None}, None
        targets = list(self.targets.values())
        is_future = np.isnan([target.observed for target in targets])
        future = predictions(list(compress(targets, is_future)), points)
        predicted = self.predicted.with_outputs(is_future, future)
        beliefs = adjusted(targets, system_beliefs(targets, predicted, self.correlation))
        forecasts = {
            name: {"expectation": float(beliefs.expectation[index]), "sd": float(beliefs.sd[index])}
            for index, name in enumerate(self.targets)
            if is_future[index]
        }
        loss = partial(self._losses, choice)
        losses = risk(targets, points, predicted, self.correlation, loss) if self.loss else None
        return {"choice": choice, "forecast": forecasts}, losses


def compare_choices(
    setup: Setup,
    engine: Engine,
    targets: dict[str, Target],
    correlation: np.ndarray,
    points: np.ndarray,
    failures: Failures | None,
) -> dict[str, Any] | None:
    """As JSON; None without decisions. No choice is named if the loss needs an output that has no valid emulator."""
    if not setup.space.decisions:
        return None
    known = {*setup.space.decisions, *(name for name, target in targets.items() if target.emulator.informative)}
    lacking = [name for name in (setup.loss.needs if setup.loss else ()) if name not in known]
    [predicted] = engine.map("past outputs", partial(predictions, list(targets.values())), [points])
    chooser = _Chooser(setup.space, targets, correlation, points, predicted, failures, None if lacking else setup.loss)
    found = engine.map("choices", chooser, list(setup.space.choices()))
    result = {"choices": [entry for entry, _ in found], "best": None, "tied": [], "loss_lacks": lacking}
    if not (judged := [(entry, one) for entry, one in found if one]):
        return result
    ranking = rank([one for _, one in judged])
    for index, (entry, one) in enumerate(judged):
        entry |= {
            "expected_loss": float(one.losses.mean()),
            "expected_loss_sd": one.emulator_sd,
            "loss_sd": float(one.losses.std()),
            "chance_better": float(ranking.chance_better[index]),
            "tied": bool(ranking.tied[index]),
        }
    best = judged[ranking.best][0]["choice"]
    return result | {
        "best": best,
        "tied": [entry["choice"] for entry, _ in judged if entry["tied"] and entry["choice"] != best],
    }
