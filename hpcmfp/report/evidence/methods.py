"""Sentences for the methods section of a paper, from what an evidence study really did."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hpcmfp.report.evidence.models import Entry

if TYPE_CHECKING:
    from hpcmfp.percolation import Lattice

_BANERJEE = (
    "Banerjee, I., Walter, P., Guthke, A., Mumford, K. G. and Nowak, W. (2022). The method of forced probabilities: "
    "a computation trick for Bayesian model evidence. Computational Geosciences."
)
_BENNETT = (
    "Bennett, C. H. (1976). Efficient estimation of free energy differences from Monte Carlo data. "
    "Journal of Computational Physics, 22, 245-268."
)
_CHIB = (
    "Chib, S. (1995). Marginal likelihood from the Gibbs output. "
    "Journal of the American Statistical Association, 90, 1313-1321."
)
_MYLLYMAKI = (
    "Myllymäki, M., Mrkvička, T., Grabarnik, P., Seijo, H. and Hahn, U. (2017). Global envelope tests for spatial "
    "processes. Journal of the Royal Statistical Society B, 79, 381-404."
)
_DEL_MORAL = (
    "Del Moral, P., Doucet, A. and Jasra, A. (2006). Sequential Monte Carlo samplers. "
    "Journal of the Royal Statistical Society B, 68, 411-436."
)
_NEAL = "Neal, R. M. (2001). Annealed importance sampling. Statistics and Computing, 11, 125-139."


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "a log-uniform value from {:g} to {:g}".format(*value["between"])
    return f"{float(value):g}"


def _either(values: list[Any]) -> str:
    *others, last = dict.fromkeys(map(_value, values))
    return f"{', '.join(others)} or {last}" if others else last


def _segmentation(movie: dict[str, Any]) -> Iterator[str]:
    if movie["threshold"] is not None:
        shade = f"{movie['channel']} channel" if movie["channel"] else "brightness"
        side = "below" if movie["invert"] else "above"
        yield f"A pixel counted as gas where its {shade} was {side} {movie['threshold']:g}."
    if density := movie["optical_density"]:
        limit = f"below {-density:g}" if movie["invert"] else f"above {density:g}"
        yield f"A pixel counted as gas where its optical density against a background image was {limit}."
    if movie["coarsen"] > 1:
        yield f"A block, {movie['coarsen']} pixels across, held gas if at least {movie['coverage']:.0%} of them did."


def _movies(attributes: dict[str, Any], result: dict[str, Any], lattices: "list[Lattice]") -> Iterator[str]:
    sections = attributes["config"]["movie"] if "movies" in result else [attributes["config"]["movie"]]
    for number, (movie, lattice) in enumerate(zip(result.get("movies", [result]), lattices, strict=True)):
        subject = f"Movie {number + 1}" if "movies" in result else "The movie"
        yield f"{subject} had {' x '.join(map(str, lattice.shape))} blocks of {lattice.block_mm:g} mm."
        yield from _segmentation(sections[number])
        yield "Frames {} to {} were scored given the first, and held {:,} events.".format(
            *movie["frames"], movie["events"]
        )
    if set_aside := (result.get("flicker") or {}).get("set_aside"):
        yield f"Before that, {set_aside:,} brief changes were set aside as flicker."
    if "movies" in result:
        field = "and one field" if attributes["identity"]["movie"]["one_field"] else "but not their fields"
        yield f"The movies shared each model's settings, {field} of entry pressures."


def _checks(result: dict[str, Any]) -> Iterator[str]:
    if any("log_occam_factor" in model for model in result["models"]):
        yield (
            "Inferred settings were sampled by Metropolis moves within the chains. The evidence was annealed at their "
            "posterior median, and integrated over their prior by the identity of Chib (1995)."
        )
    if fit := result.get("fit"):
        yield (
            f"The leading model was compared with {len(result['baselines'])} rules that know no entry pressures, and "
            f"the movie with {fit['runs']} of its runs, by a global envelope test (Myllymäki et al. 2017)."
        )


def _percolation(attributes: dict[str, Any]) -> Iterator[str]:
    from hpcmfp.studies.evidence.sections.fields import methods_sentence

    settings = attributes["identity"]["model"]
    listed = {key: _either(values) for key, values in settings.items() if key != "neighbours"}
    water = {"1": "with", "0": "without"}.get(listed["reinvasion"], "with and without")
    added = "".join(
        f", {key.replace('_', ' ')} {listed[key]}" for key in ("stray_rate", "mobility") if listed[key] != "0"
    )
    yield (
        f"The models were stochastic invasion percolation {water} re-invasion, with c = {listed['c']}{added} and "
        f"gravity {listed['gravity']} m/s²."
    )
    yield methods_sentence(attributes, listed["displacement_pressure"], listed["pore_size_index"])
    if rules := attributes["identity"].get("rules"):
        yield f"Beside them, these growth rules of our own were ranked: {'; '.join(rules)}."
    yield "The probability of each frame was summed, not averaged, over the orderings of its events."


def _estimator(models: list[Entry]) -> Iterator[str]:
    exact = [model for model in models if model["uncertainty"] == 0 and "sweeps" not in model]
    annealed = [model for model in models if "sweeps" in model]
    sequential = [model for model in models if "populations" in model]
    plain = [model for model in models if model not in exact and "members" in model]

    def subject(some: list[Entry]) -> str:
        return (
            "The evidence" if len(some) == len(models) else f"For {len(some)} of the {len(models)} models, the evidence"
        )

    if exact:
        yield f"{subject(exact)} was computed exactly."
    if plain:
        yield f"{subject(plain)} was the mean of the likelihood over {plain[0]['members']:,} random draws."
    if annealed:
        yield (
            f"{subject(annealed)} was estimated by annealed importance sampling (Neal 2001), with "
            f"{_either(sorted(model['chains'] for model in annealed))} chains of up to "
            f"{max(model['sweeps'] for model in annealed):,} sweeps."
        )
    if windows := [model["windows"] for model in annealed if "windows" in model]:
        yield (
            f"The movie was cut into {_either(sorted(windows))} window{'s' * (max(windows) > 1)}. Each was annealed up "
            "and down, given the earlier frames, and the two directions were combined by the acceptance ratio "
            "(Bennett 1976)."
        )
    if sequential:
        yield (
            f"{subject(sequential)} was estimated by sequential Monte Carlo (Del Moral et al. 2006), with independent "
            f"populations of {_either(sorted(model['chains'] for model in sequential))} members."
        )
    if annealed or sequential:
        yield "Its uncertainty is an estimated 95th percentile of the absolute error, bias included."
    if guessed := sum(model.get("ramps") or model.get("mode_spread") is not None for model in annealed):
        yield (
            f"For {guessed} of them, chains started near a field whose thresholds rose in the order of invasion, and "
            "their weights corrected for that."
        )
    if unconverged := sum(not model["converged"] for model in models):
        yield f"{unconverged} of the {len(models)} estimates did not converge."


def methods(attributes: dict[str, Any], result: dict[str, Any], lattices: "list[Lattice]") -> Iterator[str]:
    """The text, then its references."""
    models = result["models"]
    sentences = [
        "Bayesian model evidence was computed by the method of forced probabilities (Banerjee et al. 2022), with "
        f"hpcmfp {attributes['hpcmfp_version']} and the seed {attributes['identity']['seed']}.",
        *(
            [*_movies(attributes, result, lattices), *_percolation(attributes)]
            if lattices
            else [f"Each Markov model was scored on {result['events']:,} observed transitions, given the first state."]
        ),
        *_estimator(models),
        *_checks(result),
        *["Model probabilities assume equal prior odds."] * (len(models) > 1),
    ]
    yield " ".join(sentences)
    yield _BANERJEE
    cited = {"windows": _BENNETT, "log_occam_factor": _CHIB, "populations": _DEL_MORAL, "fit": _MYLLYMAKI}
    for key, reference in (cited | {"sweeps": _NEAL}).items():
        if result.get(key) or any(key in model for model in models):
            yield reference
