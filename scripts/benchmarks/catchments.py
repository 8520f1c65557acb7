"""The [forcing] of each daily catchment in ../shared/catchments."""

from pathlib import Path

FOLDER = Path(__file__).parents[3] / "shared/catchments"


def _series(column, units="mm/day", **more):
    return {"column": column, "units": units, **more}


def _table(file, rain, pet, flow, temperature):
    series = {"rain": _series(rain), "pet": _series(pet), "flow": _series(flow)}
    return {"path": str(FOLDER / file), "temperature": _series(temperature, "degC"), **series}


CATCHMENTS = {
    "CAMELS-GB 73014": _table("camels_gb_73014_daily.csv", "P", "PET", "Q", "T"),
    "CAMELS-GB 33029": _table("tossh_33029_daily.csv", "P", "PET", "Q", "T"),
    "Bow": _table("Bow_at_Banff_lumped_era5_input.nc", "pr", "pet", "q_obs", "temp"),
    "LamaH 1145": {
        "path": str(FOLDER / "caravan_lamah_1145.nc"),
        "rain": _series("total_precipitation_sum"),
        "pet": _series("potential_evaporation_sum", negative="zero"),
        "flow": _series("streamflow"),
        "temperature": _series("temperature_2m_mean", "degC"),
    },
    "Marsh Creek": {
        "path": str(FOLDER / "camels_us/01547700_lump_cida_forcing_leap.txt"),
        "time": ["Year", "Mnth", "Day"],
        "area_km2": 114.17,
        "rain": _series("prcp(mm/day)"),
        "flow": _series(
            "flow",
            "cfs",
            path=str(FOLDER / "camels_us/01547700_streamflow_qc.txt"),
            names=["gauge", "year", "month", "day", "flow", "flag"],
        ),
        "weather": {
            "latitude": 40.98,
            "elevation": 383,
            "max_temperature": _series("tmax(C)", "degC"),
            "min_temperature": _series("tmin(C)", "degC"),
            "vapour_pressure": _series("vp(Pa)", "Pa"),
            "radiation": _series("srad(W/m2)", "W/m2"),
            "daylight": _series("dayl(s)", "s"),
            "wind_speed": 2,
        },
    },
    "SPOTPY": {
        "path": str(FOLDER / "spotpy_hymod_input.csv"),
        "area_km2": 1.783,
        "rain": _series("rainfall[mm]"),
        "pet": _series("TURC [mm d-1]"),
        "flow": _series("Discharge[ls-1]", "l/s"),
    },
}
