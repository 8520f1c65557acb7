import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcmfp.batch.store.store import Output, Round, Store, Variable
from hpcmfp.errors import InputError

HARMS = [
    Path.unlink,
    lambda file: file.write_bytes(file.read_bytes()[:-1]),
    lambda file: file.write_bytes(b""),
    lambda file: file.write_bytes(bytes(file.stat().st_size)),
    lambda file: file.write_bytes(b"\xff" + file.read_bytes()[1:]),
]


def new_store():
    return Store.create(Path(tempfile.mkdtemp(dir=".")), {}, {})


def numbers(rows, chunk_rows, group="wave1/runs", allow_nan=False):
    return Round(group, rows, chunk_rows, {"y": Output(("run", "output"), (2,), "", allow_nan)}, None)


def fill(store, work, value=lambda rows: np.c_[rows, rows] + 0.5):
    store.declare([work])
    missing = [rows for rows, done in store.chunks(work.group) if not done]
    for rows in missing:
        store.write(work, rows, {"y": value(rows)})
    return missing


def failed(rows):
    return np.full((len(rows), 2), np.nan)


@pytest.mark.parametrize("harm", HARMS)
def test_a_chunk_of_nan_is_done_until_it_is_harmed(harm):
    store, work = new_store(), numbers(5, 2, allow_nan=True)
    assert len(fill(store, work, failed)) == 3
    harm(store.path / "wave1/runs/y/c/2/0")
    assert fill(store, work, failed) == [range(4, 5)]
    assert fill(store, work, failed) == []


def test_nan_is_refused_unless_it_is_allowed():
    with pytest.raises(FloatingPointError):
        fill(new_store(), numbers(5, 2), failed)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(2, 9)), min_size=2, max_size=4))
def test_a_resized_round_holds_the_right_rows_and_reuses_whole_chunks(sizes):
    store, before = new_store(), 0
    for rows, chunk_rows in sizes:
        computed = fill(store, numbers(rows, chunk_rows))
        np.testing.assert_array_equal(store.array("wave1/runs", "y")[:, 1], np.arange(rows) + 0.5)
        assert all(chunk.start > before - sizes[0][1] for chunk in computed)
        before = rows


def test_a_round_that_outgrows_its_chunks_gets_larger_ones():
    store = new_store()
    fill(store, numbers(250, 10))
    assert fill(store, numbers(3000, 100))[0] == range(200, 300)
    np.testing.assert_array_equal(store.array("wave1/runs", "y")[:, 1], np.arange(3000) + 0.5)


VARIABLES = {
    "scalar": Variable((), np.array(2.5), ""),
    "empty": Variable(("none", "input"), np.empty((0, 2)), ""),
    "active": Variable(("input",), np.array([False, False]), ""),
    "order": Variable(("input",), np.array([3, 0], np.int32), ""),
    "gaps": Variable(("input",), np.array([np.nan, -0.0]), ""),
    "input": Variable(("input",), np.array(["rain", "é"]), ""),
}


def test_what_is_kept_comes_back_and_opens_in_xarray():
    store, attributes = new_store(), {"nugget": 0.1, "terms": [[0, 1]]}
    assert store.kept("wave1/emulators") is None
    store.keep("wave1/emulators/peak", VARIABLES, attributes)
    store.keep("wave1", {}, {})
    fill(store, numbers(3, 2))
    store.finish({}, VARIABLES, {})
    arrays, found = store.kept("wave1/emulators/peak")
    assert (found, store.kept("wave1"), store.kept("wave1/emulators")) == (attributes, ({}, {}), None)
    for name, variable in VARIABLES.items():
        np.testing.assert_array_equal(arrays[name], variable.values, strict=True)
    for group in None, "wave1/emulators/peak":
        assert xarray.open_zarr(store.path, group=group)["order"].sel(input="rain") == 3
    assert store.progress()["complete"]


def test_a_store_goes_to_netcdf_whatever_attributes_it_keeps():
    attributes = {
        "none": None,
        "flag": True,
        "text": "é",
        "nested": {"terms": [[0, 1], []]},
        "long": list(range(30000)),
    }
    store = new_store()
    store.keep("wave1/cut", VARIABLES, attributes)
    fill(store, numbers(3, 2))
    store.finish(attributes, VARIABLES, attributes)
    assert store.kept("wave1/cut")[1] == store.result() == attributes
    tree = xarray.open_datatree(store.path, engine="zarr")
    tree.to_netcdf("store.nc")
    with xarray.open_datatree("store.nc") as copy:
        xarray.testing.assert_equal(copy, tree)
        assert json.loads(copy.attrs["result"]) == attributes


@pytest.mark.parametrize("harm", HARMS[:3])
@pytest.mark.parametrize("part", ["zarr.json", "order/zarr.json", "order/c.0"])
def test_what_is_kept_and_then_harmed_is_absent(part, harm):
    store = new_store()
    store.keep("design", VARIABLES, {})
    store.finish({}, {}, {})
    harm(store.path / "design" / part)
    assert store.kept("design") is None and not store.progress()["complete"]
    store.keep("design", VARIABLES, {})
    assert store.kept("design")


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at")
def test_metadata_is_consolidated_as_zarr_does_it():
    store = new_store()
    store.keep("wave1/emulators/peak", VARIABLES, {"nugget": 0.1})
    for group in "", "wave1/runs", "wave2/runs", "wave10/runs":
        fill(store, numbers(3, 2, group))
    store.finish({}, VARIABLES, {})
    ours = zarr.open_consolidated(store.path).metadata.to_dict()
    assert json.dumps(ours, sort_keys=True) == json.dumps(
        zarr.consolidate_metadata(store.path).metadata.to_dict(), sort_keys=True
    )


@settings(max_examples=20)
@given(st.sampled_from(["float64", "float32", "int64", "uint8", "bool"]), st.lists(st.integers(1, 3), max_size=2))
def test_a_partial_output_is_read_as_zarr_reads_it(dtype, row_shape):
    output = Output(("row", "a", "b")[: 1 + len(row_shape)], tuple(row_shape), "", dtype=dtype)
    store, work = new_store(), Round("pairs", 5, 2, {"y": output}, None)
    store.declare([work])
    for rows in range(2), range(4, 5):
        store.write(work, rows, {"y": np.random.default_rng(0).integers(9, size=(len(rows), *row_shape))})
    np.testing.assert_array_equal(store.read("pairs", "y"), store.array("pairs", "y")[...], strict=True)


def test_another_versions_computation_is_refused_in_plain_words():
    Store.create(Path("store"), {"study": "evidence", "seed": 1}, {})
    with pytest.raises(InputError, match=r"another version of hpcmfp.*`hpcmfp report` still opens it.*new --out"):
        Store.existing(Path("store"), {"study": "evidence", "seed": 1, "computation": 2})
    with pytest.raises(InputError, match="another study"):
        Store.existing(Path("store"), {"study": "ensemble", "computation": 2})
