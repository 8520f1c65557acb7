"""Draw, evaluate and rearrange the orderings of gaps.

Annealing starts from q, which picks each move of a gap in turn, uniformly among those that `moves` lists.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, kernel, routine, whole
from hpcmfp.percolation.chain.course import ENTRY, EVENT, FLAGS, STEP, Course, graph_of
from hpcmfp.percolation.chain.state import (
    BELOW,
    CONSTANT,
    HIGHEST,
    INVADED,
    LOG_PROPOSAL,
    LOST,
    LOWEST,
    NONE,
    OPTION,
    OPTIONS,
    OWN,
    PLACE,
    RELEASING,
    RULE_GAIN,
    RULE_TERM,
    SELECTING,
    STEP_ROWS,
    TOTAL,
    Chain,
    Law,
    extreme,
    follows_rule,
    log_selection,
    sum_below,
)
from hpcmfp.percolation.laws import KIND_WEIGHTS, LOSS_REFUND, MOBILE
from hpcmfp.percolation.plan import moves
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import DIVISOR, HEADER, MOVES, OPERATION, SELECT, WEIGHT_ROW, move_at
from hpcmfp.percolation.plan.search import CODE_LENGTH, NOTHING, VISIT, Search, forget_children

_REPLAY, _RECHOOSE, _DRAW = range(3)  # keep the path; choose anew which cluster invades; draw all of it from q
_SHIFT_INVASION, _SHIFT_STEP, _SWAP_LOSSES, _TOGGLE_STRAY, _TOGGLE_LOSS, _OTHER_CLUSTER, _REDRAW = range(7)


class Scratch(NamedTuple):
    search: Search
    code: np.ndarray
    draws: np.ndarray  # the state of the random numbers
    saved_path: np.ndarray
    saved_steps: np.ndarray
    saved_flags: np.ndarray


@inline
def _start_listing(search: Search) -> None:
    forget_children(search)
    search.counts[CODE_LENGTH] = 0
    search.counts[VISIT] += 1


@routine
def _flag(course: Course, chain: Chain, graph: GapGraph, code: np.ndarray, record: int, step: int, bit: int) -> None:
    """Flag the entries that a record lists."""
    gap = course.gaps[course.step_gaps[step]]
    first_old_row = moves.terminal_offset(graph) + graph.invasions
    counts_frontier = code[record + OPERATION] == SELECT or code[record + moves.ATTACHED]
    for at in range(record + HEADER, record + moves.record_length(code, record) - 2 * code[record + MOVES]):
        entry = row = whole(code[at])
        if row >= first_old_row:
            entry = graph.singles + graph.slots + row - first_old_row
        elif row >= graph.singles:
            entry = graph.singles + (row - graph.singles) // (graph.invasions + 2)
        if (counts_frontier or row >= first_old_row) and entry != chain.path[step, INVADED]:
            chain.flags[course.entries[gap[ENTRY] + entry, FLAGS] + step - gap[STEP]] |= bit


@routine
def _invade(
    course: Course, law: Law, chain: Chain, scratch: Scratch, graph: GapGraph, done: np.ndarray, step: int, mode: int
) -> bool:
    """Fill in the step's invasion, and leave its anchor in the search. False if it is no move."""
    code, search, path, steps = scratch.code, scratch.search, chain.path[step], chain.steps
    _start_listing(search)
    moves.list_invasions(graph, search, code, whole(0), done)
    end, record, drawn, listed = search.counts[CODE_LENGTH], whole(0), -1, 0
    while record < end:
        listed += code[record + MOVES]
        if mode == _DRAW and next_uniform(scratch.draws) * listed < code[record + MOVES]:
            move = int(next_uniform(scratch.draws) * code[record + MOVES])
            drawn, path[INVADED] = record, move_at(graph, code, record, move)[0]
            path[OPTION] = 0 if code[record + OPERATION] == SELECT else NONE
        record += moves.record_length(code, record)
    record, chosen, options, strays = whole(0), -1, 0, path[OPTION] == NONE
    while record < end:
        for move in range(code[record + MOVES] if (code[record + OPERATION] != SELECT) == strays else 0):
            if move_at(graph, code, record, move)[0] == path[INVADED]:
                wanted = record == drawn if mode == _DRAW else strays or options == path[OPTION]
                if next_uniform(scratch.draws) * (options + 1) < 1 if mode == _RECHOOSE else wanted:
                    chosen, path[OPTION] = record, NONE if strays else options
                options += 1
        record += moves.record_length(code, record)
    if chosen < 0:
        return False

    steps[CONSTANT, step] = law.log_weights[code[chosen + WEIGHT_ROW]] - np.log(code[chosen + DIVISOR])
    steps[LOG_PROPOSAL, step], steps[OPTIONS, step] = -np.log(listed), options
    steps[OWN, step], steps[TOTAL, step], steps[BELOW, step] = 1.0, 1.0, 0.0
    search.anchors[0] = NOTHING
    if not strays:
        _flag(course, chain, graph, code, chosen, step, whole(SELECTING))
        own = chain.thresholds[course.event_rows[course.gaps[course.step_gaps[step], EVENT] + path[INVADED]]]
        others, steps[BELOW, step] = sum_below(course, chain, step, np.inf), sum_below(course, chain, step, own)
        steps[OWN, step], steps[TOTAL, step] = own, own + others
        mobile = (code[chosen + WEIGHT_ROW] - KIND_WEIGHTS) % 3 == MOBILE
        search.anchors[0] = path[INVADED] if mobile else len(done)
    done[path[INVADED]] = 1
    return True


@inline
def lost_threshold(course: Course, chain: Chain, step: int) -> float:
    lost = chain.path[step, LOST]
    return (
        0.0 if lost == NONE else chain.thresholds[course.event_rows[course.gaps[course.step_gaps[step], EVENT] + lost]]
    )


@routine
def _release(
    course: Course, law: Law, chain: Chain, scratch: Scratch, graph: GapGraph, done: np.ndarray, step: int, mode: int
) -> bool:
    """Fill in the step's loss. False if it is no move."""
    code, search, path, steps, record = scratch.code, scratch.search, chain.path[step], chain.steps, whole(0)
    steps[RULE_GAIN, step] = steps[RULE_TERM, step] = 0.0
    path[LOST] = NONE if mode == _DRAW else path[LOST]
    if not graph.reinvasion or search.anchors[0] == NOTHING:
        return path[LOST] == NONE
    _start_listing(search)
    later_steps = course.gaps[course.step_gaps[step] + 1, STEP] - step - 1
    moves.list_losses(graph, search, code, record, done, later_steps)
    listed = False
    drawn = int(next_uniform(scratch.draws) * code[MOVES]) if mode == _DRAW else -1
    for move in range(code[MOVES]):
        event = move_at(graph, code, record, move)[0]
        if move == drawn:
            path[LOST] = event
        listed |= event == path[LOST]
    if not listed:
        return False
    steps[LOG_PROPOSAL, step] -= np.log(code[MOVES])
    if code[DIVISOR]:
        _flag(course, chain, graph, code, record, step, whole(RELEASING))
        lowest = steps[LOWEST, step] = extreme(course, chain, step, whole(LOWEST)) if code[moves.ATTACHED] else 0.0
        highest = steps[HIGHEST, step] = extreme(course, chain, step, whole(HIGHEST))
        against_rule = law.log_against_rule - np.log(code[DIVISOR])
        steps[CONSTANT, step] += against_rule
        steps[RULE_GAIN, step] = law.log_rule - against_rule
        if follows_rule(lowest, highest, lost_threshold(course, chain, step)):
            steps[RULE_TERM, step] = steps[RULE_GAIN, step]
    if path[LOST] != NONE:
        done[path[LOST]] = 1
        steps[CONSTANT, step] += law.log_weights[LOSS_REFUND] + np.log(code[moves.OLD_LEFT] / code[moves.LOSSES_LEFT])
    return True


@routine
def _evaluate(course: Course, law: Law, chain: Chain, scratch: Scratch, first: int, stop: int, mode: int) -> bool:
    """Fill in these steps of one gap from the path. False if the path cannot be followed."""
    number = course.step_gaps[first]
    graph, gap = graph_of(course, number), course.gaps[number]
    done = scratch.search.done[0, 0, : graph.invasions + graph.losses]
    for event in range(len(done)):
        done[event] = NONE < chain.event_steps[gap[EVENT] + event] < first
    for step in range(first, stop):
        for entry in range(gap[ENTRY], course.gaps[number + 1, ENTRY]):
            chain.flags[course.entries[entry, FLAGS] + step - gap[STEP]] = 0
        if not (
            _invade(course, law, chain, scratch, graph, done, step, mode)
            and _release(course, law, chain, scratch, graph, done, step, mode)
        ):
            return False
    return True


@routine
def _index_events(course: Course, chain: Chain, first: int, stop: int) -> None:
    first_event, end_event = (
        course.gaps[course.step_gaps[first], EVENT],
        course.gaps[course.step_gaps[first] + 1, EVENT],
    )
    for event in range(first_event, end_event):
        if first <= chain.event_steps[event] < stop:
            chain.event_steps[event] = NONE
    for step in range(first, stop):
        for column in INVADED, LOST:
            if chain.path[step, column] != NONE:
                chain.event_steps[first_event + chain.path[step, column]] = step


@kernel
def evaluate_all(course: Course, law: Law, chain: Chain, scratch: Scratch) -> None:
    """Work everything out afresh from the thresholds and the path. Gaps that have no path yet draw one from q."""
    for event in range(len(chain.event_steps)):
        chain.event_steps[event] = NONE
    for gap in range(len(course.gaps) - 1):
        first, stop = course.gaps[gap, STEP], course.gaps[gap + 1, STEP]
        _evaluate(course, law, chain, scratch, first, stop, _DRAW if chain.path[first, INVADED] == NONE else _REPLAY)
        _index_events(course, chain, first, stop)


@routine
def _log_odds(law: Law, steps: np.ndarray, first: int, stop: int, beta: float, mode: int) -> float:
    """The annealed log density of these steps, less the log chance that this mode proposes them."""
    total, options = 0.0, 1.0
    for step in range(first, stop):
        selection = log_selection(law, steps[OWN, step], steps[BELOW, step], steps[TOTAL, step], steps[PLACE, step])
        total += beta * (selection + steps[RULE_TERM, step] + steps[CONSTANT, step] - steps[LOG_PROPOSAL, step])
        if mode != _DRAW:
            total, options = total + steps[LOG_PROPOSAL, step], options * steps[OPTIONS, step]
    return total + (np.log(options) if options > 1 else 0.0)


@routine
def _copy(course: Course, chain: Chain, scratch: Scratch, first: int, stop: int, back: bool) -> None:
    """Save these steps in the scratch space, or bring them back."""
    number, at = course.step_gaps[first], 0
    for step in range(first, stop):
        for column in range(3):
            if back:
                chain.path[step, column] = scratch.saved_path[step - first, column]
            scratch.saved_path[step - first, column] = chain.path[step, column]
        for row in range(STEP_ROWS):
            if back:
                chain.steps[row, step] = scratch.saved_steps[step - first, row]
            scratch.saved_steps[step - first, row] = chain.steps[row, step]
    for entry in range(course.gaps[number, ENTRY], course.gaps[number + 1, ENTRY]):
        start = course.entries[entry, FLAGS] - course.gaps[number, STEP]
        for flag in range(start + first, start + stop):
            if back:
                chain.flags[flag] = scratch.saved_flags[at]
            scratch.saved_flags[at] = chain.flags[flag]
            at += 1


def rearrangements(graph: GapGraph) -> list[int]:
    """The kinds of proposal that can change this gap's path."""
    several, losses = graph.invasions > 1, graph.losses > 0
    mixed = several and losses
    wanted = several, mixed, mixed, graph.strays, graph.strays and losses, graph.mobility, mixed
    return [kind for kind, useful in enumerate(wanted) if useful]


@routine
def rearrange(course: Course, law: Law, chain: Chain, scratch: Scratch, gap: int, kind: int, beta: float) -> None:
    """One Metropolis-Hastings move. Each kind is its own reverse; its reach d has P(d >= n) = 1 / n."""
    path, draws, graph = chain.path, scratch.draws, graph_of(course, gap)
    start, end = course.gaps[gap, STEP], course.gaps[gap + 1, STEP]
    reach = int(min(1 / next_uniform(draws), graph.invasions))
    first = last = start + int(next_uniform(draws) * graph.invasions)
    mode, lost = _DRAW if kind == _REDRAW else _RECHOOSE, NONE
    if kind == _REDRAW:  # the one move that can cross between orderings that no small change connects
        first, last = max(end - 3 * reach, start), end - 1
    elif kind == _TOGGLE_LOSS:
        first, last, lost = end - reach, end - 1, graph.invasions + int(next_uniform(draws) * graph.losses)
        free = path[first, LOST] == NONE and chain.event_steps[course.gaps[gap, EVENT] + lost] == NONE
        if not (free or path[first, LOST] == lost):
            return
    elif kind == _TOGGLE_STRAY:
        if path[first, LOST] != NONE:
            return
    elif kind != _OTHER_CLUSTER:
        last = first + reach
        if last >= end or (kind == _SWAP_LOSSES and path[first, LOST] == path[last, LOST]):
            return

    before = _log_odds(law, chain.steps, first, last + 1, beta, mode)
    _copy(course, chain, scratch, first, last + 1, back=False)
    if kind == _TOGGLE_LOSS:
        path[first, LOST] = NONE if path[first, LOST] == lost else lost
    elif kind == _TOGGLE_STRAY:
        path[first, OPTION] = 0 if path[first, OPTION] == NONE else NONE
    elif kind == _SWAP_LOSSES:
        path[first, LOST], path[last, LOST] = path[last, LOST], path[first, LOST]
    elif kind <= _SHIFT_STEP:
        turn = 1 if next_uniform(draws) < 0.5 else reach
        for step in range(reach + 1):
            for column in range(3 if kind == _SHIFT_STEP else 2):
                path[first + step, column] = scratch.saved_path[(step + turn) % (reach + 1), column]
    if _evaluate(course, law, chain, scratch, first, last + 1, mode) and (
        np.log(next_uniform(draws)) < _log_odds(law, chain.steps, first, last + 1, beta, mode) - before
    ):
        _index_events(course, chain, first, last + 1)
    else:
        _copy(course, chain, scratch, first, last + 1, back=True)
