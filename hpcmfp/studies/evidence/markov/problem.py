"""Users' own Markov models against a series of states: `study = "markov"`."""

import hashlib
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import AnyCase, FilePath, Section, Seed, strict_json, validate
from hpcmfp.errors import InputError
from hpcmfp.evidence.markov import MarkovModel, MarkovScorer
from hpcmfp.evidence.trace import Trace
from hpcmfp.readers.movies.arrays import read_array
from hpcmfp.studies.evidence.markov.refinement import USUAL_CHAINS, MarkovRefinement
from hpcmfp.studies.evidence.problem import EstimatorSection
from hpcmfp.studies.user_code import load_object

_PROBES = 16


class _DataSection(Section):
    path: FilePath | None = None
    variable: str | None = None
    states: Any = None

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.path is None) == (self.states is None):
            raise ValueError("give either path, a .npy of states with time first, or states, a list")
        return self

    def read(self) -> np.ndarray:
        try:
            states = read_array(self.path, "states", self.variable) if self.path else np.array(self.states)
        except InputError:
            raise
        except ValueError as error:
            raise InputError("data.states must all have the same length.") from error
        if states.ndim == 0 or len(states) < 2 or states.dtype.kind not in "biufU":
            raise InputError("The data must be a series of at least two states, made of numbers or of words.")
        if states.dtype.kind == "f" and not np.isfinite(states).all():
            missing = np.argwhere(~np.isfinite(states))[0, 0]
            raise InputError(f"State {missing} is missing or infinite. Forced probabilities need every state.")
        # Unsigned counts would wrap around in `after - before`.
        return states.astype(np.int64) if states.dtype.kind in "biu" else states


class _MarkovConfig(Section):
    study: Annotated[Literal["markov"], AnyCase]
    seed: Seed = 0
    data: _DataSection
    models: dict[str, Any] = Field(min_length=1, max_length=1000)
    estimator: EstimatorSection = EstimatorSection()


def _import(name: str, target: Any) -> tuple[MarkovModel, str | None]:
    """The model at "file.py:name" or "package.module:name", and its file's hash."""
    model, digest = load_object(f"models.{name}", target)
    if not isinstance(model, MarkovModel):
        raise InputError(f"models.{name} is a {type(model).__name__}. Wrap it: hpcmfp.MarkovModel(transition, prior).")
    return model, digest


def _fingerprint(scorer: MarkovScorer) -> str:
    """A hash of how the model behaves. Taking it also tries the model before any cluster starts."""
    quantiles = scorer.quantiles(np.arange(_PROBES))
    values = np.concatenate([scorer.log_likelihood(quantiles), *scorer.model.parameters(quantiles).values()])
    return hashlib.sha256(" ".join(f"{value:.9g}" for value in values).encode()).hexdigest()


class MarkovProblem:
    holds_gil = starts_plain = True
    plain_may_suffice = False  # it can miss a narrow mode, and seem precise
    flicker: dict[str, Any] | None = None
    is_certain = True
    group = ""
    usual_tolerance = 0.5
    usual_chains = USUAL_CHAINS

    def __init__(self, raw: dict[str, Any]) -> None:
        config = validate(_MarkovConfig, raw)
        self.states = config.data.read()
        imported = {name: _import(name, target) for name, target in config.models.items()}
        self.scorers = [MarkovScorer(model, self.states, config.seed) for model, _ in imported.values()]
        self.estimator = config.estimator
        self.labels: list[dict[str, Any]] = [{"label": name} for name in imported]
        self.originals = list(range(len(imported)))
        self.frames, self.events = np.arange(1, len(self.states)), np.ones(len(self.states) - 1, int)
        self.usual_members = 100_000 if any(scorer.model.prior for scorer in self.scorers) else 1
        self.member_seconds = sum(1e-7 * scorer.transitions + 2e-6 for scorer in self.scorers)
        origins = {name: str(getattr(target, "transition", target)) for name, target in config.models.items()}
        recorded = config.model_dump(exclude={"models": True, "data": {"states"}})
        self.config = strict_json(recorded | {"models": origins})
        self.identity = {
            "study": config.study,
            "seed": config.seed,
            "models": list(imported),
            "sha256": {
                "states": hashlib.sha256(str(self.states.shape).encode() + self.states.tobytes()).hexdigest(),
                "model_files": [source for _, source in imported.values()],
                "model_behaviour": [_fingerprint(scorer) for scorer in self.scorers],
            },
        }

    def is_exact(self, model: int) -> bool:
        return not self.scorers[model].model.prior

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        return np.transpose([scorer.log_likelihood(scorer.quantiles(members)) for scorer in self.scorers])

    def parameters(self, model: int, members: np.ndarray) -> dict[str, np.ndarray]:
        return self.scorers[model].model.parameters(self.scorers[model].quantiles(members))

    def trace(self, model: int, members: np.ndarray) -> Trace:
        terms = self.scorers[model].by_gap(self.scorers[model].quantiles(members))
        return Trace(terms, np.zeros_like(terms))

    def refinement(self, model: int) -> MarkovRefinement:
        return MarkovRefinement(self.scorers[model], self.estimator.chains or self.usual_chains)

    def field_variables(self, posteriors: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[str, Variable]:
        return {}

    def observations(self) -> tuple[dict[str, Variable], dict[str, Any]]:
        axes = ("state", *(f"axis_{axis}" for axis in range(1, self.states.ndim)))
        return {"states": Variable(axes, self.states, "as observed")}, {}

    def log_orderings(self, model: int) -> float | None:
        return 0.0

    def describe_gap(self, gap: int) -> dict[str, Any]:
        ends = (np.array2string(np.asarray(state), threshold=8) for state in self.states[gap : gap + 2])
        return {"transition": " -> ".join(ends)}

    def explain_zero(self, model: int, gap: int) -> dict[str, Any]:
        cause = f"the transition {self.describe_gap(gap)['transition']} has probability zero"
        return {"frame": gap + 1, "blocks": [], "cause": cause}
