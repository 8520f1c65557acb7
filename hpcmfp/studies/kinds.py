"""The kinds of study. Their code is imported by name, so that a study pays only for its own kernels."""

from typing import NamedTuple


class Kind(NamedTuple):
    study: str  # the class, which is made from a config and follows `study.Study`
    report: str  # the module that gives the sections of its report


# By the value of `study` in a config, and in a store's identity.
KINDS = {
    "evidence": Kind("hpcmfp.studies.evidence.movies.study:PercolationStudy", "hpcmfp.report.evidence.sections"),
    "markov": Kind("hpcmfp.studies.evidence.study:MarkovStudy", "hpcmfp.report.evidence.sections"),
    "ensemble": Kind("hpcmfp.studies.ensemble.study:EnsembleStudy", "hpcmfp.report.ensemble.sections"),
    "history_match": Kind("hpcmfp.studies.history.study:HistoryMatch", "hpcmfp.report.history.sections"),
}
