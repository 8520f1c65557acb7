"""What is in a movie, for the terminal."""

from typing import Any

import numpy as np

from hpcmfp.errors import name_blocks
from hpcmfp.percolation.inspection import SHRINKS
from hpcmfp.readers.movies.lamp import DARK
from hpcmfp.report.render.parts import Section, Table
from hpcmfp.report.render.terminal import print_sections

_EXAMPLES = 3
_PROBLEMS = {
    "non_atomic": "1. Several invasions in one gap (summed over orderings)",
    "reinvasion": "2. Water re-invades, perhaps against the rule (allowed by its 90/10 form)",
    "detached_invasion": "3. Gas appears away from the source's cluster (needs mobility or stray_rate)",
    "net_loss": "4. More blocks are lost than invaded (needs stray_rate)",
    "unreachable_loss": "Also: a loss that no step of the source's cluster can make (needs mobility or stray_rate)",
}


def _flicker_lines(account: dict[str, Any]) -> list[str]:
    flicker = account["flicker"]
    lines = [f"{flicker['blips']:,} times, a block changes and then changes back in the next frame."]
    if not flicker["set_aside"]:
        if flicker["blips"]:
            lines.append("Re-invasion can do that, so all are scored. If they are flicker, set movie.persistence = 2.")
        return lines
    frames = np.count_nonzero(flicker["by_gap"])
    lines.append(f"{flicker['set_aside']:,} changes, in {frames:,} of {len(flicker['by_gap']):,} gaps, are not scored.")
    if flicker["is_in_events"]:
        lines.append(
            "The events and problems here include them, unless you set movie.persistence. "
            f"Without them, {flicker['gaps_with_problems']:,} gaps have a problem."
        )
    return lines


def _light_lines(light: dict[str, Any] | None) -> list[str]:
    if light is None:
        return []
    lit = np.array(light["levels"])[np.array(light["levels"]) >= DARK]
    return [
        f"The light ranges from {lit.min():.1%} to {lit.max():.1%} of its usual level, and ends at {lit[-1]:.1%}. "
        f"{len(light['dark_frames']):,} frames are dark."
    ]


def print_inspection(account: dict[str, Any]) -> None:
    first, last = account["frames"]
    read = [f"{account['name']}: frames {first} to {last}, of {' x '.join(map(str, account['shape']))} blocks"]
    read.append(f"Source {account['source']} ({account['source_origin']})")
    read += account["notes"]
    events = np.array([account["invasions"], account["losses"]])
    shares = dict(
        zip(("median", "90%", "most"), np.percentile(events, [50, 90, 100], 1, method="nearest"), strict=True)
    )
    columns = {"in a gap": ["invasions", "losses"], **shares, "total": events.sum(axis=1)}
    identical = f"{(events.sum(axis=0) == 0).sum():,} of {last - first:,} gaps are between identical frames."
    problems = []
    for name, title in _PROBLEMS.items():
        cases = account["problems"][name]
        problems.append(f"{title}: {len(cases):,} gaps")
        problems += [f"     frame {case['frame']}, {name_blocks(case['blocks'])}" for case in cases[:_EXAMPLES]]
    window = account["longest_window"]
    if account["flicker"]["set_aside"] and not account["flicker"]["gaps_with_problems"]:
        advice = "With the flicker set aside, the paper's model can follow all of these frames."
    elif window is None:
        advice = "The paper's model can follow no gap with an event. Check the source, or set model.stray_rate."
    elif list(window) == account["frames"]:
        advice = "The paper's model can follow all of these frames."
    else:
        advice = f"Longest window for the paper's model: movie.frames = {list(window)}"
    advice += "\n--json lists every gap and block." + SHRINKS * (sum(account["losses"]) > sum(account["invasions"]))
    counts = Table("events", identical, columns, dict.fromkeys(columns, ","))
    noise = "\n".join(_flicker_lines(account) + _light_lines(account["light"]))
    print_sections(
        [
            Section("Movie", ["\n".join(read), counts]),
            Section("Flicker and light" if account["light"] else "Flicker", [noise]),
            Section("Problems", ["\n".join(problems), advice]),
        ]
    )
