"""Tell from a record's seasons whether snow feeds its river."""

import numpy as np

_FEWEST_DAYS = 20  # of observed flow in each month
_CONTRAST = 1.5


def looks_snow_fed(time: np.ndarray, step_days: float, rain: np.ndarray, pet: np.ndarray, flow: np.ndarray) -> bool:
    """A rain-fed river passes on most of its rain in winter, when little evaporates. A snow-fed one waits for the thaw.

    Winter is the three months of least evaporation, and the thaw is any three months that start one to four later.
    """
    seen = ~np.isnan(flow)
    month = time[seen].astype("M8[M]").astype(int) % 12
    counts = np.bincount(month, minlength=12)
    if counts.min() * step_days < _FEWEST_DAYS:
        return False
    monthly = np.array([np.bincount(month, series[seen]) / counts for series in (rain, pet, flow)])
    # Of three months, by the first of them.
    fallen, demand, runoff = np.sum([np.roll(monthly, -later, axis=1) for later in range(3)], axis=0)
    winter = demand.argmin()
    thaw = (winter + np.arange(3, 7)) % 12
    cold = 4 * demand[winter] < demand.max()
    rises = runoff[thaw] > _CONTRAST * runoff[winter]
    outruns_rain = runoff[thaw] * fallen[winter] > _CONTRAST * runoff[winter] * fallen[thaw]
    return bool(cold and (rises & outruns_rain).any())
