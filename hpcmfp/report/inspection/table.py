"""What is in a movie, for the terminal."""

from typing import Any

import numpy as np

from hpcmfp.errors import name_blocks
from hpcmfp.percolation.inspection import SHRINKS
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


def print_inspection(account: dict[str, Any]) -> None:
    first, last = account["frames"]
    read = [f"Frames {first} to {last}, of {' x '.join(map(str, account['shape']))} blocks"]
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
    if account["longest_window"] is None:
        advice = "The paper's model can follow no gap with an event. Check the source, or set model.stray_rate."
    elif list(account["longest_window"]) == account["frames"]:
        advice = "The paper's model can follow all of these frames."
    else:
        advice = f"Longest window for the paper's model: movie.frames = {list(account['longest_window'])}"
    advice += "\n--json lists every gap and block." + SHRINKS * (sum(account["losses"]) > sum(account["invasions"]))
    counts = Table("events", identical, columns, dict.fromkeys(columns, ","))
    print_sections([Section("Movie", ["\n".join(read), counts]), Section("Problems", ["\n".join(problems), advice])])
