"""Run an ensemble, and reduce it to each member's outputs and internal discrepancy."""

import hashlib
from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Round, Store, Variable
from hpcmfp.bayes_linear.discrepancy import Discrepancy, internal_discrepancy
from hpcmfp.config import strict_json, validate
from hpcmfp.errors import InputError
from hpcmfp.fuse.statistics import EFFICIENCIES
from hpcmfp.studies.catchment.hydrograph import hydrograph_variables, sample_size
from hpcmfp.studies.catchment.simulator import Catchment
from hpcmfp.studies.ensemble.config import EnsembleConfig, parameter_sets
from hpcmfp.studies.ensemble.experiments import Experiment

MOST_RESULT_VALUES, MOST_SERIES_VALUES = 2 * 10**7, 10**10


def _over_members(values: np.ndarray, **reductions: Any) -> dict[str, float | None]:
    known = values[np.isfinite(values)]
    return {name: float(reduce(known)) if known.size else None for name, reduce in reductions.items()}


def _discrepancy(experiment: Experiment, store: Store) -> tuple[Discrepancy, int]:
    """With the count of failed runs."""
    parts = [(*internal_discrepancy(block), np.isnan(block[..., 0]).sum(axis=1)) for block in experiment.stored(store)]
    sd, correlation, failed = map(np.concatenate, zip(*parts, strict=True))
    return Discrepancy(sd, correlation), int(failed.sum())


class EnsembleStudy:
    holds_gil = False

    def __init__(self, raw: dict[str, Any]) -> None:
        config = validate(EnsembleConfig, raw)
        catchment = Catchment(config)
        inputs, sets = parameter_sets(config, catchment)
        self.catchment = catchment = catchment.changed(inputs=inputs)
        self.plain = Experiment("unperturbed", catchment, sets, 0, config.series)
        self.perturbed: list[Experiment] = []  # all sources together, then each alone
        if config.perturbations and (noise := catchment.perturbations):
            self.perturbed.append(Experiment("perturbed", catchment, sets, config.perturbations.count, config.series))
            alone = min(config.perturbations.count_alone, config.perturbations.count)
            for source in noise.sources if alone > 1 and len(noise.sources) > 1 else ():
                only = catchment.changed(perturbations=noise.only(source))
                self.perturbed.append(Experiment(f"only_{source}", only, sets, alone, False))
        self._check_size()
        self.config = config.model_dump(mode="json", exclude_none=True)
        hashes = catchment.identity["sha256"] | {"parameter sets": hashlib.sha256(sets.tobytes()).hexdigest()}
        self.identity = catchment.identity | {
            "study": "ensemble",
            "series": config.series,
            "design": {"sets": len(sets), "parameters": inputs},
            "sha256": hashes,
        }

    def _check_size(self) -> None:
        outputs, steps = len(self.catchment.outputs), len(self.catchment.forcing.time)
        values = self.plain.members * outputs * (1 + bool(self.perturbed) * (outputs + 2 * len(self.perturbed)))
        if values > MOST_RESULT_VALUES:
            raise InputError(
                f"The result would hold {values:,} values, over the limit of {MOST_RESULT_VALUES:,}. "
                "Use fewer structures, sets or outputs in one study."
            )
        if steps * sum(each.runs for each in (self.plain, *self.perturbed) if each.series) > MOST_SERIES_VALUES:
            raise InputError(
                f"The series would pass the limit of {MOST_SERIES_VALUES:,} values. Set series = false, or run fewer."
            )

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        return True

    def outline(self) -> list[Round]:
        return [experiment.round() for experiment in (*self.perturbed, self.plain)]

    def _by_member(self, values: np.ndarray, dimensions: tuple[str, ...], description: str) -> Variable:
        shaped = values.reshape(-1, len(self.plain.sets), *values.shape[1:])
        return Variable(("structure", "set", *dimensions), shaped, description)

    def _hydrograph(self, members: np.ndarray) -> dict[str, Variable]:
        return hydrograph_variables(self.catchment, self.plain.discharge(members))

    def _add_discrepancy(self, store: Store, result: dict[str, Any], variables: dict[str, Variable]) -> None:
        assert self.catchment.perturbations
        reduced = [_discrepancy(experiment, store) for experiment in self.perturbed]
        (sd, correlation), sources = reduced[0][0], self.catchment.perturbations.sources
        result["failed_runs"] += sum(failed for _, failed in reduced)
        pair = "output", "other_output"
        variables |= {
            "other_output": Variable(pair[1:], np.array(self.catchment.outputs), "name"),
            "discrepancy_sd": self._by_member(sd, pair[:1], "over the perturbations, with all sources together"),
            "discrepancy_correlation": self._by_member(correlation, pair, "over the perturbations"),
        }
        for column, output in enumerate(result["outputs"].values()):
            output["discrepancy_sd"] = _over_members(sd[:, column], min=np.min, median=np.median, max=np.max)
            output["discrepancy_correlation"] = {
                name: _over_members(correlation[:, column, other], mean=np.mean)["mean"]
                for other, name in enumerate(self.catchment.outputs)
            }
        if len(reduced) == 1 and len(sources) > 1:
            return
        alone = np.stack([found.sd for found, _ in reduced[-len(sources) :]], axis=1)
        total = np.square(alone).sum(axis=1, keepdims=True)
        shares = np.square(alone) / np.where(total > 0, total, np.nan)
        variables |= {
            "source": Variable(("source",), np.array(sources), "name"),
            "source_sd": self._by_member(alone, ("source", "output"), "with that source alone"),
            "source_share": self._by_member(shares, ("source", "output"), "of the sum of the sources' variances"),
        }
        for column, output in enumerate(result["outputs"].values()):
            means = (_over_members(values, mean=np.mean)["mean"] for values in shares[:, :, column].T)
            output["source_share"] = dict(zip(sources, means, strict=True))

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        engine.fill("FUSE ensemble", self.outline())
        catchment, sets, structures = self.catchment, self.plain.sets, self.catchment.fuse.structure
        summary, observed = np.concatenate(list(self.plain.stored(engine.store)))[:, 0], catchment.observed
        failed, outputs = np.isnan(summary[:, 0]), {}
        shown = set(np.linspace(0, len(summary) - 1, sample_size(catchment)).round().astype(int).tolist())
        for name, values, seen in zip(catchment.outputs, summary.T, observed.tolist(), strict=True):
            outputs[name] = catchment.describe(name) | {"observed": seen}
            outputs[name] |= _over_members(values, min=np.min, median=np.median, max=np.max)
            if catchment.windows[name].statistic in EFFICIENCIES and not failed.all():
                shown.add(best := int(np.nanargmax(values)))
                outputs[name]["best"] = {"structure": structures[best // len(sets)], "set": best % len(sets)}
        result = {
            "study": "ensemble",
            "structures": structures,
            "sets": len(sets),
            "perturbations": self.perturbed[0].draws if self.perturbed else 0,
            "runs": sum(experiment.runs for experiment in (self.plain, *self.perturbed)),
            "failed_runs": int(failed.sum()),
            "outputs": outputs,
        }
        variables = {
            "structure": Variable(("structure",), np.array(structures), "id"),
            "parameter": Variable(("parameter",), np.array(catchment.inputs, str), "name"),
            "output": Variable(("output",), np.array(catchment.outputs), "name"),
            "parameter_sets": Variable(("set", "parameter"), sets, "the values that are not fixed"),
            "observed": Variable(("output",), observed, "the output of the observed flow"),
            "summary": self._by_member(summary, ("output",), "of the unperturbed run"),
            "failed": self._by_member(failed, (), "whether the unperturbed run failed"),
        }
        if self.perturbed:
            self._add_discrepancy(engine.store, result, variables)
        variables |= engine.map("hydrograph", self._hydrograph, [np.array(sorted(shown))])[0]
        return strict_json(result), variables
