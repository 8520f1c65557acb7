"""Run an ensemble, and reduce it to each member's outputs and internal discrepancy."""

import hashlib
from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Round, Store, Variable
from hpcmfp.bayes_linear.discrepancy import Discrepancy, internal_discrepancy
from hpcmfp.bayes_linear.sensitivity import SobolIndices, sobol_indices
from hpcmfp.config import strict_json, validate
from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.studies.catchment.hydrograph import hydrograph_variables, sample_size
from hpcmfp.studies.catchment.simulator import Catchment
from hpcmfp.studies.ensemble.calibration import Search, prepared, usual_starts
from hpcmfp.studies.ensemble.config import EnsembleConfig, parameter_sets
from hpcmfp.studies.ensemble.experiments import Experiment

MOST_RESULT_VALUES = 2 * 10**7  # the driver holds them all
MOST_SERIES_VALUES = 10**10  # 40 GB before compression
_BOUNDS = "estimate", "lower", "upper"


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
        design = config.design
        self.search: Search | None = None
        if design.optimise is not None:
            catchment = prepared(catchment, design.optimise, design.validation)
            design.starts = design.starts or usual_starts(len(catchment.structures))
            self.search = Search(catchment, design.optimise, design.starts, config.seed)
        inputs, sets = parameter_sets(config, catchment)
        self.logarithmic = [] if design.path else np.array(inputs)[catchment.box.log].tolist()
        self.catchment = catchment.changed(inputs=inputs)
        self.settings = config
        self._plan(sets[None])
        self._check_size()
        self.config = config.model_dump(mode="json", exclude_none=True)
        hashes = dict(catchment.identity["sha256"])
        if not self.logarithmic:  # exp and log may differ in their last bit on another type of CPU
            hashes["parameter sets"] = hashlib.sha256(sets.tobytes()).hexdigest()
        twins = len(config.fuse.structure) - len(self.catchment.structures)
        method = design.model_dump(mode="json", include={"sobol", "optimise", "validation", "starts"})
        self.identity = catchment.identity | {
            "study": "ensemble",
            "series": config.series,
            "design": {"sets": len(sets), "parameters": inputs, "twins_left_out": twins or None} | method,
            "log": self.logarithmic or None,
            "sha256": hashes,
        }

    def _plan(self, sets: np.ndarray) -> None:
        config = self.settings
        catchment = self.catchment
        self.plain = Experiment("unperturbed", catchment, sets, 0, config.series)
        self.perturbed: list[Experiment] = []  # all sources together, then each alone
        if config.perturbations and (noise := catchment.perturbations):
            self.perturbed.append(Experiment("perturbed", catchment, sets, config.perturbations.count, config.series))
            alone = min(config.perturbations.count_alone, config.perturbations.count)
            for source in noise.sources if alone > 1 and len(noise.sources) > 1 else ():
                only = catchment.changed(perturbations=noise.only(source))
                self.perturbed.append(Experiment(f"only_{source}", only, sets, alone, False))

    def _check_size(self) -> None:
        outputs = len(self.catchment.outputs)
        steps = len(self.catchment.forcing.time)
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

    def _rounds(self) -> list[Round]:
        return [experiment.round() for experiment in (*self.perturbed, self.plain)]

    def outline(self) -> list[Round]:
        return (self.search.outline() if self.search else []) + self._rounds()

    def _by_member(self, values: np.ndarray, dimensions: tuple[str, ...], description: str) -> Variable:
        shaped = values.reshape(-1, self.plain.sets.shape[1], *values.shape[1:])
        return Variable(("structure", "set", *dimensions), shaped, description)

    def _hydrograph(self, members: np.ndarray) -> dict[str, Variable]:
        """A calibration's bands learn its discrepancy, from the steps that it was fitted to."""
        catchment = self.catchment
        past = np.arange(catchment.warm_up, len(catchment.forcing.time))
        if self.search:
            past = catchment.windows[self.search.output].steps
        return hydrograph_variables(catchment, self.plain.discharge(members), past, learn=bool(self.search))

    def _add_discrepancy(self, store: Store, result: dict[str, Any], variables: dict[str, Variable]) -> None:
        assert self.catchment.perturbations
        reduced = [_discrepancy(experiment, store) for experiment in self.perturbed]
        (sd, correlation) = reduced[0][0]
        sources = self.catchment.perturbations.sources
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

    def _indices(self, summary: np.ndarray) -> np.ndarray:
        """One structure's, as (output, first order or total, parameter, estimate or end)."""
        rng = np.random.default_rng([self.settings.seed, Stream.DESIGNS, 1])
        return np.array([sobol_indices(y, len(self.catchment.inputs), rng) for y in summary.T])

    def _add_sobol(self, engine: Engine, result: dict[str, Any], variables: dict[str, Variable]) -> None:
        indices = np.array(engine.map("Sobol indices", self._indices, list(variables["summary"].values)))
        dimensions = "structure", "output", "parameter", "bound"
        variables["bound"] = Variable(("bound",), np.array(_BOUNDS), "the estimate, and the ends of its 95% interval")
        variables["sobol_first_order"] = Variable(dimensions, indices[:, :, 0], "the share of variance it causes alone")
        variables["sobol_total"] = Variable(dimensions, indices[:, :, 1], "the share with all its interactions")
        if len(indices) > 1:
            return
        for output, found in zip(result["outputs"].values(), indices[0], strict=True):
            output["sobol"] = {
                name: {
                    kind: dict(zip(_BOUNDS, values.tolist(), strict=True))
                    for kind, values in zip(SobolIndices._fields, found[:, column], strict=True)
                }
                for column, name in enumerate(self.catchment.inputs)
            }

    def _member(self, member: int) -> dict[str, Any]:
        row, number = divmod(member, self.plain.sets.shape[1])
        structure = self.catchment.structures[row]
        values = dict(zip(self.catchment.inputs, self.plain.sets[row % len(self.plain.sets), number], strict=True))
        parameters = {name: float(values[name]) for name in self.catchment.of_structure(structure).inputs}
        return {"structure": structure, "set": number, "parameters": parameters}

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        for warning in self.catchment.warnings:
            say(warning)
        if self.search:
            self._plan(self.search.optima(engine)[:, None])
        engine.fill("FUSE ensemble", self._rounds())
        catchment = self.catchment
        sets = self.plain.sets
        structures = self.catchment.structures
        summary = np.concatenate(list(self.plain.stored(engine.store)))[:, 0]
        observed = catchment.observed
        failed = np.isnan(summary[:, 0])
        outputs = {}
        shown = set(np.linspace(0, len(summary) - 1, sample_size(catchment)).round().astype(int).tolist())
        for name, values, seen in zip(catchment.outputs, summary.T, observed.tolist(), strict=True):
            outputs[name] = catchment.describe(name) | {"observed": seen}
            outputs[name] |= _over_members(values, min=np.min, median=np.median, max=np.max)
            if catchment.windows[name].is_efficiency and not failed.all():
                shown.add(best := int(np.nanargmax(values)))
                outputs[name]["best"] = self._member(best)
        result = {
            "study": "ensemble",
            "structures": structures,
            "sets": sets.shape[1],
            "optimised": self.search and self.search.output,
            "log_scale": self.logarithmic,
            "snow": bool(catchment.snow),
            "warnings": catchment.warnings,
            "perturbations": self.perturbed[0].draws if self.perturbed else 0,
            "runs": sum(experiment.runs for experiment in (self.plain, *self.perturbed)),
            "failed_runs": int(failed.sum()),
            "outputs": outputs,
        }
        dimensions, x = (("structure", "set"), sets) if self.search else (("set",), sets[0])
        variables = {
            "structure": Variable(("structure",), np.array(structures), "id"),
            "parameter": Variable(("parameter",), np.array(catchment.inputs, str), "name"),
            "output": Variable(("output",), np.array(catchment.outputs), "name"),
            "parameter_sets": Variable((*dimensions, "parameter"), x, "the values that are not fixed"),
            "observed": Variable(("output",), observed, "the output of the observed flow"),
            "summary": self._by_member(summary, ("output",), "of the unperturbed run"),
            "failed": self._by_member(failed, (), "whether the unperturbed run failed"),
        }
        if self.perturbed:
            self._add_discrepancy(engine.store, result, variables)
        if self.settings.design.sobol:
            self._add_sobol(engine, result, variables)
        variables |= engine.map("hydrograph", self._hydrograph, [np.array(sorted(shown))])[0]
        return strict_json(result), variables
