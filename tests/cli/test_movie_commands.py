import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from hpcmfp.readers.movies.movies import read_movie
from tests.readers.movie_files import write_folder
from tests.support import ROOT, as_json, refusal, succeed

SMALL = "--set", "movie.shape=[30,20]", "movie.invasions=60"


def test_a_thinned_movie_keeps_every_third_frame():
    succeed("simulate", "--out", "atomic.npz", *SMALL, "model.reinvasion=false")
    succeed("simulate", "--out", "thinned.npy", *SMALL, "model.reinvasion=false", "movie.steps_per_frame=3")
    atomic = np.load("atomic.npz")
    assert atomic["movie"].sum(axis=(1, 2)).tolist() == list(range(1, 62))
    np.testing.assert_array_equal(np.load("thinned.npy"), atomic["movie"][::3])
    np.testing.assert_array_equal(np.load("thinned-field.npy"), atomic["entry_pressure"])


def test_simulate_keeps_an_existing_file():
    Path("movie.npz").write_text("mine")
    assert "--overwrite" in refusal("simulate", "--out", "movie.npz", *SMALL)
    assert Path("movie.npz").read_text() == "mine"


def test_a_3d_movie_from_an_edge_avoids_solids_and_ranks_its_own_c_first():
    solid = np.random.default_rng(0).random((14, 8, 6)) < 0.15
    np.save("solid.npy", solid)
    lattice = "movie.source=bottom", "movie.solid=solid.npy"
    succeed("simulate", "--out", "m.npz", "--set", "movie.shape=[14,8,6]", "movie.invasions=200", *lattice)
    movie = np.load("m.npz")["movie"]
    assert not (movie & solid).any() and (movie[:, -1] | solid[-1]).all()
    Path("study.toml").write_text(
        '[movie]\npath = "m.npz"\nsource = "bottom"\n[fields]\nkind = "fixed"\npath = "m.npz"'
    )
    assert "Best model: c = 15" in succeed("run", "study.toml", "--out", "store")
    succeed("inspect", "study.toml")


def test_inspect_names_each_problem_by_frame_and_block():
    rows = "100000", "111000", "111001", "110101", "100001", "110001", "111001", "111001"
    np.save("movie.npy", [[list(map(int, row))] for row in rows])
    account = as_json("inspect", "movie.npy", "--source", 0, 0)
    found = {name: [(case["frame"], case["blocks"]) for case in cases] for name, cases in account["problems"].items()}
    assert found == {
        "non_atomic": [(1, [[0, 1], [0, 2]])],
        "reinvasion": [(3, [[0, 2]]), (4, [[0, 1], [0, 3]])],
        "detached_invasion": [(2, [[0, 5]])],
        "net_loss": [(4, [[0, 1], [0, 3]])],
        "unreachable_loss": [],
    }
    assert account["longest_window"] == [4, 7]
    assert "a guess" in succeed("inspect", "movie.npy")
    assert Path("movie-inspect.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_agrees_with_image_labelling_on_a_real_movie(shared):
    movie = np.load(shared / "movies/fingering.npz")["movie"]
    movie[:, 64, 66] = True
    problems = as_json("inspect", shared / "movies/fingering.npz", "--source", 64, 66)["problems"]
    shrinking = np.flatnonzero(np.diff(movie.sum(axis=(1, 2))) < 0) + 1
    labels = {frame: ndimage.label(movie[frame - 1] | movie[frame])[0] for frame in range(1, len(movie))}
    detached = [f for f, label in labels.items() if (label[movie[f] & ~movie[f - 1]] != label[64, 66]).any()]
    assert [case["frame"] for case in problems["net_loss"]] == shrinking.tolist()
    assert [case["frame"] for case in problems["detached_invasion"]] == detached


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hpcmfp", "--help"], capture_output=True, text=True
    )
    assert "simulate" in imports.stdout
    assert "numpy" not in imports.stderr


def test_a_movies_own_block_size_is_used_unless_the_config_gives_one():
    succeed("simulate", "--out", "m.npz", *SMALL, "movie.block_mm=20")
    Path("study.toml").write_text(
        '[movie]\npath = "m.npz"\nsource = [28, 10]\n[fields]\nkind = "fixed"\npath = "m.npz"'
    )
    assert "Best model: c = 15" in succeed("run", "study.toml", "--out", "store")
    assert "block_mm: 20.0 there, 1.0 here" in refusal(
        "run", "study.toml", "--out", "store", "--set", "movie.block_mm=1"
    )


def test_an_inverted_movie_is_pointed_out():
    succeed("simulate", "--out", "m.npy", *SMALL)
    np.save("m.npy", ~np.load("m.npy"))
    Path("study.toml").write_text('[movie]\npath = "m.npy"\nsource = [28, 10]')
    assert "movie.invert = true" in refusal("run", "study.toml", "--out", "store", "--set", "model.stray_rate=0.1")
    assert "Check that gas is True" in succeed("inspect", "study.toml", "--set", "movie.invert=false")
    assert "can follow all" in succeed("inspect", "study.toml", "--set", "movie.invert=true")


def test_the_video_scores_as_its_segmented_copy_does(shared):
    quick = "--set", "estimator.members=2", "estimator.beam_width=4", "movie.frames=[300,340]"
    for name in "fingering", "fingering-mp4":
        succeed("run", ROOT / f"configs/{name}.toml", "--out", name, *quick)
    assert as_json("report", "fingering") == as_json("report", "fingering-mp4")
    video = read_movie(shared / "movies/fingering.mp4", threshold=90, invert=True, circle=[64, 66, 51])
    np.testing.assert_array_equal(video.to_array(), np.load(shared / "movies/fingering.npz")["movie"])


def test_footage_is_inspected_with_its_background_and_its_grains():
    succeed("simulate", "--out", "m.npy", *SMALL)
    pixels = np.load("m.npy").repeat(2, axis=1).repeat(2, axis=2)
    grains = np.zeros(pixels.shape[1:], bool)
    grains[-4:, :4] = True
    Path("lab").mkdir()
    write_folder("lab/frames", np.where(pixels | grains, 120, 200).astype(np.uint8))
    Image.new("RGB", (40, 60), (200, 200, 200)).save("lab/empty.png")
    Image.fromarray(grains).save("lab/grains.png")
    Path("lab/study.toml").write_text(
        '[movie]\npath = "frames"\nsource = [28, 10]\ncoarsen = 2\noptical_density = 0.02\n'
        'background = "empty.png"\nsolid = "grains.png"'
    )
    found = as_json("inspect", "lab/study.toml", "--picture", "look.pdf")
    assert found | {"notes": [], "name": "m.npy"} == as_json("inspect", "m.npy", "--source", 28, 10)
    assert Path("look.pdf").read_bytes().startswith(b"%PDF")
    assert "--overwrite" in refusal("inspect", "lab/study.toml", "--json", "--picture", "lab/empty.png")
