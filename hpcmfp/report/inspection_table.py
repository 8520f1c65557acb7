"""What is in a movie, for the terminal."""

from typing import Any

import numpy as np

from hpcmfp.errors import name_blocks
from hpcmfp.percolation.inspection import SHRINKS
from hpcmfp.report.evidence_table import console, table

_EXAMPLES = 3
_PROBLEMS = {
    "non_atomic": "1. Several invasions in one gap (summed over orderings)",
    "reinvasion": "2. Water re-invades, perhaps against the rule (allowed by its 90/10 form)",
    "detached_invasion": "3. Gas appears away from the source's cluster (needs mobility or stray_rate)",
    "net_loss": "4. More blocks are lost than invaded (needs stray_rate)",
    "unreachable_loss": "Also: a loss that no step of the source's cluster can make (needs mobility or stray_rate)",
}


def print_inspection(account: dict[str, Any]) -> None:
    screen = console()
    first, last = account["frames"]
    screen.print(f"Frames {first} to {last}, of {' x '.join(map(str, account['shape']))} blocks")
    if len(account["shape"]) == 3:
        screen.print("The last axis is read as layers of a 3D lattice. If it is colour, keep one channel.")
    screen.print(f"Source {account['source']} ({account['source_origin']})\n")
    counts = table("in a gap", "median", "90%", "most", "total")
    for name in "invasions", "losses":
        values = np.percentile(account[name], [50, 90, 100], method="nearest")
        counts.add_row(name, *(f"{value:,}" for value in (*values, sum(account[name]))))
    identical = int((np.add(account["invasions"], account["losses"]) == 0).sum())
    screen.print(counts, f"{identical:,} of {last - first:,} gaps are between identical frames.\n")
    for name, title in _PROBLEMS.items():
        cases = account["problems"][name]
        screen.print(f"{title}: {len(cases):,} gaps")
        for case in cases[:_EXAMPLES]:
            screen.print(f"     frame {case['frame']}, {name_blocks(case['blocks'])}")
    if account["longest_window"] is None:
        screen.print("\nThe paper's model can follow no gap with an event. Check the source, or set model.stray_rate.")
    elif list(account["longest_window"]) == account["frames"]:
        screen.print("\nThe paper's model can follow all of these frames.")
    else:
        screen.print(f"\nLongest window for the paper's model: movie.frames = {list(account['longest_window'])}")
    screen.print("--json lists every gap and block." + SHRINKS * (sum(account["losses"]) > sum(account["invasions"])))
