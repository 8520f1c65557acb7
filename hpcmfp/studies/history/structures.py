"""Several structures in one match: which of them survive, and one forecast that includes their spread."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcmfp.studies.history.config import MatchedOutput
from hpcmfp.studies.history.forecast import beside_observation

Result = dict[str, Any]  # of one structure's own match

_STANDINGS = "survives", "sliver", "ruled out"  # from best to worst


def _standing(result: Result) -> str:
    return _STANDINGS[2 if result["empty"] else bool(result["sliver"])]


def counted(results: Mapping[int, Result]) -> list[int]:
    """The structures of the best standing that any has. The one with the largest region comes first."""
    best = min(map(_standing, results.values()), key=_STANDINGS.index)

    def rank(number: int) -> tuple[float, float]:
        result = results[number]
        return -result["waves"][-1]["volume"], float(result["empty"]["implausibility"]) if result["empty"] else 0.0

    return sorted((number for number, result in results.items() if _standing(result) == best), key=rank)


def _pooled(output: MatchedOutput, entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each structure is as likely as another to be the best. The variance is that within them plus that between."""
    if not (made := [entry for entry in entries if entry["sd"] is not None]):
        return entries[0]
    expectations = np.array([entry["expectation"] for entry in made])
    within = np.sqrt(np.mean([entry["sd"] ** 2 for entry in made]))
    pooled = {"expectation": float(expectations.mean()), "sd": float(np.hypot(within, expectations.std()))}
    return {
        **pooled,
        **beside_observation(output, pooled),
        "status": next((entry["status"] for entry in made if entry["status"] != "used"), "used"),
        "sd_within_structures": float(within),
        "sd_between_structures": float(expectations.std()),
    }


def combined(results: Mapping[int, Result], outputs: Mapping[str, MatchedOutput]) -> Result:
    """The leading structure's result, with an account of every structure, and the forecast of those that count."""
    chosen = counted(results)
    accounts = [
        {
            "structure": number,
            "standing": _standing(result),
            "counted": number in chosen,
            "volumes": [wave["volume"] for wave in result["waves"]],
            "empty": result["empty"],
            "remaining_ranges": result["remaining_ranges"],
            "forecast": {
                name: {key: value for key, value in entry.items() if key != "emulator"}
                for name, entry in result["forecast"].items()
            },
        }
        for number, result in results.items()
    ]
    leading = results[chosen[0]]
    forecast = {
        name: _pooled(outputs[name], [results[number]["forecast"][name] for number in chosen])
        for name in leading["forecast"]
    }
    return leading | {"structure": chosen[0], "structures": accounts, "forecast": forecast}
