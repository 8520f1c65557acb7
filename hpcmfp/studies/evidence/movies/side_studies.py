"""Studies of the same models against other data: each replicate alone, and the movies with their flicker."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Variable
from hpcmfp.errors import InputError
from hpcmfp.evidence.ranking import leader_of, rank
from hpcmfp.readers.movies.flicker import without_flicker
from hpcmfp.studies.evidence.movies.problem import PercolationProblem
from hpcmfp.studies.evidence.movies.recordings import Recording, Recordings
from hpcmfp.studies.evidence.refinement import Finding
from hpcmfp.studies.evidence.study import check_estimable
from hpcmfp.studies.evidence.summary import Addition, intervals

_FLICKER = "flicker"
_MOST_MEMBERS = 64  # of a plain mean that only checks the flicker


def _cleaned_anew(recording: Recording, is_stricter: bool) -> Recording:
    if not recording.flicker["set_aside"]:
        return recording._replace(flicker=recording.flicker | {"persistence": 1})
    persistence = recording.flicker["persistence"] + 1 if is_stricter else 1
    flicker = without_flicker(recording.filmed, persistence, recording.lattice.sources)
    return recording._replace(movie=flicker.movie, flicker=flicker.summary() | {"is_certain": True})


def _other_flicker(problem: PercolationProblem) -> PercolationProblem | None:
    """The movies as they were filmed. If no model can follow those, the movies with more set aside."""
    recordings = problem.recordings
    for is_stricter in False, True:
        other = Recordings([_cleaned_anew(found, is_stricter) for found in recordings.each], recordings.one_field)
        try:  # The store's identity covers only the movies that are ranked, so the group is named by these.
            group = f"{_FLICKER}_{hashlib.sha256(str(other.identity()).encode()).hexdigest()[:8]}"
            variant = problem.against(other, group, bool(other.replicates.counts(False).any()))
            check_estimable(variant)
        except InputError:
            continue
        short = {"budget": 1.0, "members": min(problem.estimator.members or 1, _MOST_MEMBERS)}  # first estimates only
        variant.estimator = problem.estimator.model_copy(update=short)
        return variant
    return None


def side_studies(problem: PercolationProblem) -> dict[str, PercolationProblem]:
    studies = {}
    is_a_sum = problem.movies_are_independent and problem.estimator.method == "annealed"
    if len(problem.replicates) > 1 and not is_a_sum:
        for number, recording in enumerate(problem.recordings.each, 1):
            studies[f"movie{number}"] = problem.against(
                Recordings([recording], False), f"movie{number}", problem.has_losses
            )
    if problem.recordings.flicker["set_aside"] and (other := _other_flicker(problem)):
        studies[_FLICKER] = other
    return studies


def _entry(finding: Finding) -> dict[str, Any]:
    kept = "log_evidence", "uncertainty", "converged"
    return {key: getattr(finding.estimate, key) for key in kept} | {"parameters": intervals(finding.parameters or {})}


def _part(finding: Finding, gaps: slice) -> Finding:
    """Of a sum over independent movies. Its uncertainty is at most that of the whole."""
    terms = finding.trace.log_probability[gaps]
    value = -np.inf if np.isneginf(terms).any() else float(terms.sum())
    return finding._replace(estimate=finding.estimate._replace(log_evidence=value))


def _movies(problem: PercolationProblem, findings: Sequence[Finding], found: dict[str, list[Finding]]) -> Addition:
    replicates = problem.replicates
    entries = []
    for index, movie in enumerate(replicates.movies):
        gaps = slice(*replicates.first_gaps[index : index + 2])
        alone = found.get(f"movie{index + 1}") or [_part(finding, gaps) for finding in findings]
        entries.append(
            {
                "name": problem.recordings.each[index].name,
                "frames": [movie.first_frame, movie.first_frame + movie.gaps],
                "events": len(movie.blocks),
                "models": list(map(_entry, alone)),
            }
        )
    numbers = np.repeat(np.arange(len(replicates)) + 1, np.diff(replicates.first_gaps))
    return Addition({"movies": entries}, {"gap_movie": Variable(("frame",), numbers, "its movie, counted from 1")})


def _overlap(ours: Finding, theirs: Finding) -> bool:
    """Whether every parameter's two intervals do."""
    others = intervals(theirs.parameters or {})
    return all(
        max(interval["lower"], others[name]["lower"]) <= min(interval["upper"], others[name]["upper"])
        for name, interval in intervals(ours.parameters or {}).items()
        if name in others
    )


def _flicker(
    problem: PercolationProblem, findings: Sequence[Finding], other: PercolationProblem, theirs: Sequence[Finding]
) -> Addition:
    leader = leader_of([finding.estimate for finding in findings])
    estimates = [finding.estimate for finding in theirs]
    their_leader = leader_of(estimates)
    best, _ = rank(estimates, True, other.originals)
    is_same = problem.originals[their_leader] == leader and _overlap(findings[leader], theirs[leader])
    can_tell = best is not None or len(set(other.originals)) == 1
    check = {
        "persistence": other.recordings.flicker["persistence"],
        "set_aside": other.recordings.flicker["set_aside"],
        "leader": their_leader,
        "changes_the_result": not is_same if can_tell else None,
        "models": [
            {"label": label["label"]} | _entry(found) for label, found in zip(other.labels, theirs, strict=True)
        ],
    }
    return Addition({"flicker": problem.recordings.flicker | {"check": check}}, {})


def compare(
    problem: PercolationProblem,
    findings: Sequence[Finding],
    studies: dict[str, PercolationProblem],
    found: dict[str, list[Finding]],
) -> Addition:
    """`found` are the findings of the side studies."""
    addition = _movies(problem, findings, found) if len(problem.replicates) > 1 else Addition({}, {})
    if _FLICKER in studies:
        addition |= _flicker(problem, findings, studies[_FLICKER], found[_FLICKER])
    return addition
