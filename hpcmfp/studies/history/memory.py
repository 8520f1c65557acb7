"""What a history match's runs and emulators take, from above."""

from dask.utils import format_bytes

from hpcmfp.bayes_linear.adjusted import ANCHORS
from hpcmfp.bayes_linear.trend import most_terms
from hpcmfp.errors import InputError
from hpcmfp.studies.history.config import Wave
from hpcmfp.studies.history.designs import TOPPED_UP_TO
from hpcmfp.studies.history.setup import Setup

_DRIVER_LIMIT = 4 * 10**9  # bytes, as a driver's job gets by default
_DRIVER_AT_REST = 6 * 10**8  # for the libraries, and results on their way in
_COPIES = 4  # of what is sent to workers: the driver's own, its pickle, the scheduler's, and one in transit
_FLOAT = 8


def _emulated_runs(setup: Setup, number: int) -> int:
    runs = setup.waves[number - 1].runs or 0
    if setup.simulator.finished:
        return min(runs, len(setup.simulator.finished[0]))
    return max(runs, min(TOPPED_UP_TO, sum(wave.runs or 0 for wave in setup.waves[:number])))


def _emulators(wave: Wave, runs: int, inputs: int) -> tuple[int, int]:
    """The numbers that one output's emulators keep, and the further ones that a worker derives from them."""
    kept = derived = 0
    for count in (
        runs,
        runs * (wave.replicates != 1),
        wave.fast_runs,
        (wave.experiments or 0) * (wave.internal == "emulated"),
    ):
        terms = min(most_terms(count), (inputs + 1) * (inputs + 2) // 2)
        anchors = ANCHORS if count > 1.5 * ANCHORS else count
        kept += 6 * count + terms * (anchors + 2 * terms + inputs)
        derived += count * (inputs + 2) + anchors**2
    return kept, derived


def memory(setup: Setup) -> dict[str, int]:
    """In bytes: for the driver, for each worker process, and for each task that is running."""
    inputs = len(setup.inputs)
    outputs = len(setup.outputs)
    kept = derived = rows = fit = experiments = 0
    # The forecast is one more set of emulators, like the last wave's.
    for number in *range(1, len(setup.waves) + 1), len(setup.waves):
        wave = setup.waves[number - 1]
        runs = _emulated_runs(setup, number)
        each, further = _emulators(wave, runs, inputs)
        count = outputs if number == len(setup.waves) else len(wave.outputs or ())
        kept += count * each + (runs + wave.fast_runs) * inputs
        derived += count * further
        rows += (runs + wave.fast_runs) * (wave.replicates or 1)
        largest = max(runs, wave.fast_runs)
        fit = max(fit, 2 * largest**2 + largest * (inputs + 1) * (inputs + 2))
        perturbed = setup.simulator.perturbations * (inputs + 5 * outputs) + 4 * outputs**2
        experiments = max(experiments, (wave.experiments or 0) * perturbed)
    data = rows * (inputs + outputs)
    return {
        "driver_bytes": _DRIVER_AT_REST + _FLOAT * (_COPIES * (kept + data) + experiments) + 4 * setup.sample,
        "worker_bytes": _FLOAT * (2 * (kept + data) + derived),
        "task_bytes": _FLOAT * fit,
    }


def refuse_too_large(setup: Setup) -> None:
    if (needed := memory(setup)["driver_bytes"]) > _DRIVER_LIMIT:
        raise InputError(
            f"This history match's runs and emulators would take {format_bytes(needed)} in the driver, which is over "
            "the limit of 4 GB. Match fewer outputs in each wave, or use fewer waves, replicates or perturbed runs."
        )
