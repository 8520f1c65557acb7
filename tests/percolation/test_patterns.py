import numpy as np

from hpcmfp.percolation import Lattice, Movie
from hpcmfp.percolation.patterns import MEANINGS, pattern


def test_a_small_movie_by_hand():
    """From the source S, blocks are invaded in the order 1 to 4, and block 1 is lost with the last.

    . 2 .
    . 1 3
    4 S .
    """
    arrival = np.array([[9, 2, 9], [9, 1, 3], [4, 0, 9]])
    frames = arrival <= np.arange(5)[:, None, None]
    frames[4, 1, 1] = False
    movie = Movie.from_frames(frames)
    assert (movie.last_frame() == frames[-1]).all()
    np.testing.assert_array_equal(movie.arrival_frames(), np.where(arrival < 9, arrival, np.nan))
    expected = {
        "width": np.std([1, 1, 2, 0]),
        "height": np.std([1, 0, 1, 2]),
        "rise": 1.0,
        "roughness": (3 + 3 + 1 + 2) / 4,
        "waiting time": (1 * 1 * 2 * 4) ** 0.25,
        "losses": 1 / 4,
    }
    np.testing.assert_allclose(pattern(movie, Lattice((3, 3), [2, 1])), [expected[name] for name in MEANINGS])
