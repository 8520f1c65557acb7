from pathlib import Path

import numpy as np
import pytest

from hpcmfp.errors import InputError
from hpcmfp.readers.movies import read_movie

MOVIE = np.random.default_rng(0).random((6, 4, 5)) < 0.4


@pytest.mark.parametrize("form", [MOVIE, MOVIE * np.uint8(255), MOVIE.astype(">f4"), np.asfortranarray(MOVIE * 1)])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_every_binary_form_reads_alike(form, save):
    path = Path("m.NPY" if save is np.save else "m.npz")
    with path.open("wb") as file:
        save(file, form)
    np.testing.assert_array_equal(read_movie(path).to_array(), MOVIE)
    np.testing.assert_array_equal(read_movie(path, window=(2, 4)).to_array(), MOVIE[2:5])


def test_an_archive_of_several_arrays_needs_a_name():
    np.savez("m.npz", gas=MOVIE, water=~MOVIE)
    with pytest.raises(InputError, match="it holds gas, water"):
        read_movie(Path("m.npz"))
    np.testing.assert_array_equal(read_movie(Path("m.npz"), "gas").to_array(), MOVIE)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (MOVIE[0], "frame, row, column"),
        (MOVIE[:1], "at least two frames"),
        (MOVIE * np.arange(6)[:, None, None], "not binary"),
        (np.where(MOVIE, np.nan, 0), "not binary"),
        (-1 * MOVIE, "not binary"),
        (MOVIE.astype(object), "type object"),
    ],
)
def test_other_arrays_are_refused(array, message):
    np.save("m.npy", array)
    with pytest.raises(InputError, match=message):
        read_movie(Path("m.npy"))


@pytest.mark.parametrize(("save", "name"), [(np.save, "m.npy"), (np.savez, "m.npz")])
@pytest.mark.parametrize("kept", [0, 40, -30])
def test_a_cut_file_is_refused(save, name, kept):
    save(name, MOVIE)
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    with pytest.raises(InputError, match="again"):
        read_movie(Path(name))


@pytest.mark.parametrize("shape", [(10**7, 5, 5), (2, 10**5, 10**5)])
def test_a_movie_over_the_limit_is_refused_from_its_header(shape):
    with Path("m.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|b1", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match="over the limit"):
        read_movie(Path("m.npy"))
