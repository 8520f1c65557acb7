"""Whether a study models snow, and whether it ought to."""

from hpcmfp.errors import InputError
from hpcmfp.forcing.series import Forcing
from hpcmfp.fuse.parameters import DEFAULTS
from hpcmfp.fuse.regime import looks_snow_fed
from hpcmfp.fuse.snow_forcing import ONE_BAND, Band, SnowForcing, snow_forcing
from hpcmfp.studies.catchment.config import CatchmentConfig

_SNOW_FED = (
    "This river looks snow-fed: it is low in winter and rises in the thaw, by more than the rain explains. With no "
    "temperature FUSE has no snow, and will run winter's precipitation off at once. Add forcing.temperature."
)


def snow_model(config: CatchmentConfig, forcing: Forcing) -> SnowForcing | None:
    """Snow is on if the config asks for it, or if any falls at the default parameters."""
    fuse = config.fuse
    weather = config.forcing.weather
    asked = fuse.snow_settings
    if fuse.snow is False or forcing.temperature is None:
        if asked:
            remedy = "Remove it or snow = false" if fuse.snow is False else "Add forcing.temperature, or remove it"
            raise InputError(f"fuse.{asked[0]} acts only on snow, which is off. {remedy}.")
        return None
    if not asked and not forcing.rain[forcing.temperature < DEFAULTS["pxtemp"]].any():
        return None
    hemisphere = fuse.hemisphere
    if weather and not hemisphere:
        hemisphere = "south" if weather.latitude < 0 else "north"
    bands = [Band(band.area, band.height_m) for band in fuse.bands] if fuse.bands else ONE_BAND
    return snow_forcing(forcing.temperature, forcing.time, forcing.step_days, bands, hemisphere)


def snow_warnings(forcing: Forcing) -> list[str]:
    if forcing.temperature is not None or forcing.flow is None:
        return []
    snow_fed = looks_snow_fed(forcing.time, forcing.step_days, forcing.rain, forcing.pet, forcing.flow)
    return [_SNOW_FED] if snow_fed else []
