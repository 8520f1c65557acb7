"""What a rule's function may hold, and what its author is told if it is wrong."""

import math
import pickle
import random
import runpy
from pathlib import Path

import cloudpickle
import numba
import numpy as np
import pytest
from scipy import stats

from hpcmfp.errors import InputError
from hpcmfp.percolation import Fields, Lattice, Model, Movie
from hpcmfp.percolation.growth import GrowthRule
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.rules.baselines import BASELINES
from hpcmfp.studies.evidence.rules.model import RuleModel
from tests.growth.by_definition import Cell
from tests.growth.rounds import refine
from tests.support import blocks

LATTICE = Lattice((7, 6), [3, 2])

FILE = """
import math
import numpy as np
from scipy import stats
from hpcmfp.percolation.growth import GrowthRule

SCALE = 0.5
BY_ROW = np.linspace(0, 1, 7)

def crowding(block):
    return np.sqrt(block.gas_neighbours) if block.gas_neighbours > 1 else 0

def weight(block, beta, power=2):
    return beta * SCALE * math.log1p(block.age) + BY_ROW[block.row] ** power + crowding(block)

rule = GrowthRule(weight, {"beta": stats.norm(0, 1)})
"""


@pytest.fixture(scope="module")
def movie():
    return BASELINES["uniform growth"].simulate(LATTICE, [2, 3, 1, 2])


def model_of(rule, movie):
    return RuleModel(rule, "mine", Replicates.single(movie, LATTICE), Model(), Fields())


def from_file(text):
    Path("rules.py").write_text(text)
    return runpy.run_path("rules.py")["rule"]


def test_a_rule_from_a_file_with_helpers_and_constants_reaches_a_worker(movie):
    rule = from_file(FILE)
    assert rule.reads == {"age", "row", "gas_neighbours"} and not rule.reads_field
    model = model_of(rule, movie)
    Path("rules.py").unlink()
    beta = model.parameters(np.arange(1))["beta"][0]
    expected = Cell(LATTICE, Model()).by_gap(lambda block: rule.weight(block, beta), 0.0, movie).sum()
    assert pickle.loads(cloudpickle.dumps(model)).log_likelihood(np.arange(1))[0] == pytest.approx(expected)


def test_the_fingerprint_follows_behaviour(movie):
    edits = ("", ""), ("crowding", "huddle"), ("0.5", "0.6"), ("norm(0, 1)", "norm(0, 2)")
    first, renamed, rescaled, widened = (model_of(from_file(FILE.replace(*edit)), movie).fingerprint for edit in edits)
    assert first == renamed
    assert len({first, rescaled, widened}) == 3


def test_a_field_is_found_in_a_compiled_helper_of_a_closure():
    helper = numba.njit(lambda block: block.threshold)
    assert GrowthRule(lambda block: -helper(block)).reads_field


def refuses(block):
    if block.age > 1:
        raise ValueError("too old")
    return 0.0


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (lambda block: block.gas_neighbors, "Unknown attribute 'gas_neighbors'.*Did you mean 'gas_neighbours'"),
        (lambda block: stats.norm.logpdf(block.age), "does not compile at line .*test_writing.py"),
        (lambda block: None, "must return one number. Is a `return` missing"),
        (lambda block: math.sqrt(1 - block.age), r"returned nan \(ValueError.*for block.age = [23]"),
        (lambda block: 1 / block.age, r"returned inf \(ZeroDivisionError.*for block.age = 0"),
        (refuses, "ValueError.'too old'"),
        (lambda block: (1 + block.age) ** -1, "in Python, but .* once compiled"),
        (lambda block: random.random(), "draw no random numbers"),
        (lambda block: 0.1 * block[0], "depends on more than the attributes that it names"),
    ],
)
def test_a_wrong_function_is_refused_before_the_run(movie, weight, message):
    with pytest.raises(InputError, match=f"rules.mine: .*{message}"):
        model_of(GrowthRule(weight), movie)


def test_wrong_arguments_are_refused():
    with pytest.raises(InputError, match=r"prior names, which are \[\].*'beta'"):
        GrowthRule(lambda block, beta: beta)
    with pytest.raises(InputError, match="prior of 'beta' must be a distribution"):
        GrowthRule(lambda block, beta: beta, {"beta": 1.0})
    with pytest.raises(InputError, match="another name"):
        GrowthRule(lambda block, mobility: mobility, {"mobility": stats.norm()})
    with pytest.raises(InputError, match="a value for each"):
        BASELINES["growth by age"].simulate(LATTICE, [1])
    with pytest.raises(InputError, match="returned inf"):
        GrowthRule(lambda block: 1 / block.age).simulate(LATTICE, [1])


def test_the_manual_s_rule_is_recovered_from_its_own_movie():
    namespace = {}
    for script in blocks("docs/evidence/rules.md", "python"):
        exec(script, namespace)
    made = Movie.from_frames(np.load("older.npy"))
    model = RuleModel(namespace["older"], "older", Replicates.single(made, namespace["cell"]), Model(), Fields())
    lower, upper = np.quantile(refine(model.refinement(), 1.0).parameters["beta"], [0.025, 0.975])
    assert 0.05 < lower < 0.1 < upper < 0.15
