"""A forcing file for the built-in examples: generated weather, and the flow of a known truth."""

from pathlib import Path

import numpy as np
import pandas

from hpcmfp.config import read_toml, validate
from hpcmfp.fuse import generate_weather, simulate
from hpcmfp.studies.catchment.config import PerturbationsSection

_TRUE_DRAW = -1  # which no study makes


def write_forcing(truth_file: Path, out: Path) -> None:
    """Hourly, in mm/day. The true catchment is perturbed, and so differs from FUSE as a study expects."""
    truth = read_toml(truth_file)
    time = pandas.date_range("2001-01-01", periods=24 * truth["days"], freq="h", name="time")
    rain, pet = (series.round(4) for series in generate_weather(len(time), 1 / 24, truth["seed"]))
    noise = validate(PerturbationsSection, truth["perturbations"]).settings(truth["seed"])
    run = simulate(
        truth["structure"],
        truth["parameters"],
        rain=rain,
        pet=pet,
        step_days=1 / 24,
        perturbations=noise,
        draw=_TRUE_DRAW,
    )
    gauge_error = np.random.default_rng(truth["seed"]).normal(0, truth["gauge_sd"])
    flow = run["discharge"].values[0] * np.exp(gauge_error)
    pandas.DataFrame({"rain": rain, "pet": pet, "flow": flow.round(4)}, time).to_csv(out)
