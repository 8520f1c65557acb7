import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from hpcmfp.errors import InputError
from hpcmfp.percolation import Model
from hpcmfp.readers.movies import stored
from hpcmfp.readers.movies.arrays import read_array
from hpcmfp.readers.movies.movies import MovieReader, read_mask, read_movie
from hpcmfp.readers.movies.settings import MovieSettings
from tests.readers.movie_files import (
    WRITERS,
    as_bytes,
    as_rgb,
    grown,
    reads_as,
    refused,
    write_folder,
    write_hdf5,
    write_matlab_73,
    write_pages,
    write_video,
    written,
)
from tests.support import simulated

MOVIE = grown()
ORDER = np.where(MOVIE[-1], MOVIE.argmax(axis=0), -1)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_alike(name):
    reads_as(MOVIE, written(name, MOVIE))
    reads_as(MOVIE[2:9], name, frames=[2, 8])


@pytest.mark.parametrize("name", ["bytes.tif", "planar.tif", "appended.tif", "v73.mat", "fortran.npz", "m.gif"])
@pytest.mark.parametrize("size", [(3, (6, 5)), (4, (6, 3)), (5, (4, 4))])
def test_three_or_four_frames_or_columns_are_not_colour(name, size):
    reads_as(grown(*size), written(name, grown(*size)))


def test_the_reported_faults(shared):
    folder = shared / "awkward-movies"
    truth = np.load(folder / "truth.npy")
    for name in (
        "unpadded",
        "values_0_255.tif",
        "miniswhite.tif",
        "appended.tif",
        "time_last_v5.mat",
        "time_last_v73.mat",
    ):
        reads_as(truth, folder / name, [6, 2])
    reads_as(truth[:3], folder / "three_frames.tif")
    assert "14 in all" in reads_as(truth[[0, 1, 1, *range(1, 12)]], folder / "repeated_frames.gif")
    np.testing.assert_array_equal(read_mask(folder / "lossy_last_frame.jpg"), truth[-1])
    refused(r"movie.source = \[6, 2\]", folder / "time_last_v5.mat", [7, 3])


@pytest.mark.parametrize("name", ["m.gif", "animated.png"])
def test_merged_frames_are_restored(name):
    slow = MOVIE[[0, 0, 1, 2, 2, 2, 3, 3]]
    assert "frame_ms" in reads_as(slow, written(name, slow))
    reads_as(MOVIE[:4], name, frame_ms=1000)


def test_a_folder_ignores_litter_and_names_strangers():
    folder = written("png", MOVIE)
    for litter in ".DS_Store", "._img1.png", "Thumbs.db", "desktop.ini", "notes.txt":
        (folder / litter).write_text("litter")
    (folder / "__MACOSX").mkdir()
    assert "img1.png, img2.png ... img12.png" in reads_as(MOVIE, folder)
    for stranger in "background.png", "img3 - Copy.png", "img3.bmp", "img03.png":
        Image.fromarray(MOVIE[0]).save(folder / stranger)
        refused(f"{stranger}.*movie.pattern", folder)
        (folder / stranger).unlink()
    Image.fromarray(MOVIE[0, 1:]).save(folder / "img99.png")
    refused("img99.png has the shape", folder)
    (folder / "img5.png").unlink()
    assert "jump after img4.png" in reads_as(MOVIE[[0, 1, 2, 3, 5, 6, 7, 8]], folder, pattern="IMG?.png")
    (folder / "img2.png").write_text("cut")
    refused("img2.png is damaged", folder, pattern="img?.png")


@pytest.mark.parametrize("stems", [["t0", "t0.125", "t0.25", "t0.5", "t10"], ["a1.1", "a1.2", "a1.9", "a1.10", "a2.1"]])
def test_decimal_times_and_dotted_counts_are_in_order(stems):
    Path("frames").mkdir()
    for stem, frame in zip(stems, MOVIE, strict=False):
        np.save(f"frames/{stem}.npy", frame)
    reads_as(MOVIE[:5], "frames")


@pytest.mark.parametrize(
    "save", [lambda **arrays: np.savez("m.npz", **arrays), lambda **arrays: write_hdf5("m.h5", **arrays)]
)
def test_several_arrays_need_a_name(save):
    save(gas=MOVIE, water=~MOVIE)
    (path,) = Path().iterdir()
    refused(r"it holds gas \(12, 9, 7\), water.*movie.variable", path)
    reads_as(MOVIE, path, variable="gas")


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([1, 2]), st.booleans())
def test_time_on_another_axis_is_named(seed, axis, fortran):
    movie = grown(40, (14, 11), seed)
    np.save("m.npy", np.array(np.moveaxis(movie, 0, axis), order="F" if fortran else "C"))
    refused(f"movie.time_axis = {axis} if", "m.npy")
    reads_as(movie, "m.npy", time_axis=axis)


def test_a_matlab_file_with_time_first_is_named():
    scipy.io.savemat("m.mat", {"gas": MOVIE})
    refused("movie.time_axis = 0 if", "m.mat")
    reads_as(MOVIE, "m.mat", time_axis="first")


def test_time_last_is_named_when_gas_comes_from_an_edge():
    _, _, movie = simulated(Model(reinvasion=False), [1] * 5)
    frames = movie.to_array()[:, :-2]
    frames[:, -1] = True
    np.save("m.npy", np.moveaxis(frames, 0, -1))
    refused("movie.time_axis = 2 if", "m.npy", "bottom")


@settings(max_examples=60)
@given(
    arrays(st.sampled_from(["u1", "i2", "u4", "i8", "f4", "f8"]), array_shapes(min_dims=2)),
    st.integers(1, 12),
    st.booleans(),
)
def test_matlab_arrays_read_as_scipy_wrote_them(array, letters, compressed):
    others = {"text": "odd", "cells": np.array([1, "a"], object), "fields": {"a": 1}}
    scipy.io.savemat("m.mat", others | {"x" * letters: array, "after": np.eye(2)}, do_compression=compressed)
    np.testing.assert_array_equal(read_array(Path("m.mat"), "x" * letters), array)


def test_axes_named_x_then_y_are_named():
    xarray.DataArray(MOVIE[:, ::-1].swapaxes(1, 2), dims=("Time", "x", "y")).to_netcdf("m.nc")
    refused("movie.transpose", "m.nc")
    reads_as(MOVIE, "m.nc", transpose=True, flip=True)


def test_black_gas_and_reversed_time_are_named():
    refused("movie.invert = true", written("png", ~MOVIE))
    reads_as(MOVIE, "png", invert=True)
    reads_as(~MOVIE, "png", invert=False)
    refused("run backwards", written("m.h5", MOVIE[::-1]))


def test_a_last_axis_of_three_is_settled_by_the_source_or_a_setting():
    np.save("m.npy", as_rgb(MOVIE, (255, 255, 255)))
    refused("movie.colour", "m.npy", "bottom")
    reads_as(MOVIE, "m.npy", [8, 3])
    reads_as(MOVIE, "m.npy", colour=True)
    reads_as(np.stack([MOVIE] * 3, -1), "m.npy", [8, 3, 0])
    write_matlab_73("m.mat", video=np.moveaxis(as_rgb(MOVIE), 0, -1))
    reads_as(MOVIE, "m.mat", [8, 3])


def test_a_hyperstack_is_a_3d_movie():
    movie = grown(20, (6, 7, 5))
    tifffile.imwrite("m.tif", np.moveaxis(as_bytes(movie), 3, 1), imagej=True, metadata={"axes": "TZYX"})
    reads_as(movie, "m.tif")
    tifffile.imwrite("plain.tif", as_bytes(movie), compression="zlib")
    reads_as(movie, "plain.tif")


def test_two_colours_need_a_channel():
    write_folder("m", as_rgb(MOVIE, (255, 0, 0)) + as_rgb(~MOVIE, (0, 0, 255)))
    refused("channel", "m")
    reads_as(MOVIE, "m", channel="Red")


def test_grey_footage_by_optical_density_through_crop_and_coarsening():
    rng, gas = np.random.default_rng(0), np.kron(MOVIE, np.ones((1, 3, 3)))
    gas = np.pad(gas, [(1, 0), (2, 5), (4, 1)])
    light = rng.uniform(5000, 60000, gas.shape[1:])
    footage = (light * 10 ** -(0.03 * gas + rng.normal(0, 0.005, gas.shape))).astype(np.uint16)
    tifffile.imwrite("m.tif", footage)
    Image.fromarray(light.astype(np.uint16)).save("empty.png")
    options = {"optical_density": 0.02, "crop": [[2, 29], [4, 24]], "coarsen": 3, "frames": [1, 12]}
    assert "1 at the bottom" in reads_as(MOVIE, "m.tif", [8, 3], background="empty.png", **options)
    assert "Frame 0 is the background" in reads_as(MOVIE, "m.tif", **options)
    refused(r"movie.source = \[8, 3\]", "m.tif", [27, 14], **options)
    refused("movie.threshold", "m.tif")
    tifffile.imwrite("bright.tif", (light**2 / footage).astype(np.float32))
    refused("brighter than the background", "bright.tif", **options)
    reads_as(MOVIE, "bright.tif", invert=True, background_frames=[0, 0], **options)
    Image.fromarray((light / 256).astype(np.uint8)).save("empty.png")
    refused("one bit depth", "m.tif", background="empty.png", **options)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 17), st.sampled_from([0.1, 0.5, 1]), st.booleans())
def test_coarsening_agrees_with_block_means(seed, factor, coverage, dark):
    rng = np.random.default_rng(seed)
    footage = rng.integers(0, 256, (3, 40, 36), np.uint8)
    footage[0], footage[1, :17, :17] = 255 * dark, 255 * (not dark)
    np.save("m.npy", footage)
    rows, columns = 40 // factor, 36 // factor
    gas = (footage < 100 if dark else footage > 100)[:, : rows * factor, : columns * factor]
    expected = gas.reshape(3, rows, factor, columns, factor).mean(axis=(2, 4)) >= coverage
    reads_as(expected, "m.npy", threshold=100, invert=dark, coarsen=factor, coverage=coverage, time_axis=0)


def test_pixels_that_are_always_missing_hold_no_gas():
    values = MOVIE * 0.8
    values[:, 0, 0] = np.nan
    packing = {"gas": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": 9999}}
    xarray.Dataset({"gas": (("t", "y", "x"), values)}).to_netcdf("m.nc", encoding=packing)
    reads_as(MOVIE, "m.nc", threshold=0.7)
    reads_as(MOVIE, "m.nc")
    values[5] = np.nan
    np.save("m.npy", values)
    refused("Frame 5 .* lacks", "m.npy", threshold=0.5)


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (ORDER, {}),
        (ORDER + 1, {"never": 0}),
        (np.where(ORDER < 0, 65535, ORDER).astype(np.uint16), {"never": [65535]}),
        (np.where(ORDER < 0, np.nan, 0.37 * ORDER**2 + 0.1), {}),
        (np.where(ORDER <= 0, np.inf, ORDER - 1), {}),  # the inlet is left out
        (np.kron(ORDER, np.ones((2, 2))), {"coarsen": 2}),
    ],
)
def test_arrival_maps(times, options):
    tifffile.imwrite("m.tif", times)
    refused("movie.arrival = true", "m.tif")
    if "never" in options:
        refused("movie.never = ", "m.tif", arrival=True)
    movie = MovieReader(Path("m.tif"), MovieSettings(arrival=True, **options), [8, 3]).read()
    np.testing.assert_array_equal(movie.to_array() | MOVIE[0], MOVIE)


def test_whole_arrival_times_are_frame_numbers():
    np.save("m.npy", np.where(ORDER < 0, -1, 2 * ORDER + 100))
    reads_as(MOVIE[[1, 2, 2, 3]], "m.npy", arrival=True, frames=[103, 106])


def test_masks_and_fields_come_in_the_same_formats():
    field, solid = np.random.default_rng(0).uniform(9, 20, (9, 7)), ~MOVIE[-1]
    write_matlab_73("cell.mat", Entry_Pressure=field, grains=solid * np.uint8(1))
    tifffile.imwrite("field.tif", field)
    Image.fromarray(~solid).save("solid.png")
    for name in "cell.mat", "field.tif":
        np.testing.assert_array_equal(read_array(Path(name), "entry_pressure"), field)
    np.testing.assert_array_equal(read_mask(Path("cell.mat"), "grains"), solid)
    np.testing.assert_array_equal(read_mask(Path("solid.png"), invert=True), solid)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array(1), "frame, row, column"),
        (MOVIE[0], "frame, row, column"),
        (MOVIE[:1], "at least two frames"),
        (MOVIE[:, :0], "m.npy has the shape"),
        (MOVIE * np.arange(12)[:, None, None], "not binary"),
        (MOVIE + 1, "not binary"),
        (-1 * MOVIE, "not binary"),
        (MOVIE & False, "no frame holds gas"),
        (MOVIE.astype(object), "type object"),
    ],
)
def test_other_arrays_are_refused(array, message):
    np.save("m.npy", array)
    refused(message, "m.npy")


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name and not name.endswith((".zarr", ".d"))])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.8])
def test_a_cut_file_is_refused(name, share):
    movie = grown(30, (16, 12))
    content = written(name, movie).read_bytes()
    Path(name).write_bytes(content[: int(share * len(content))])
    if (name, share) == ("imagej-channels.tif", 0.8):  # its pixels all come first
        reads_as(movie, name)
    else:
        refused("again", name)


def test_a_video_that_is_cut_after_its_index_is_refused():
    write_video("m.mp4", as_bytes(grown(200, (32, 32))), movflags="faststart")
    Path("m.mp4").write_bytes(Path("m.mp4").read_bytes()[:-1000])
    refused("again", "m.mp4")


def test_pages_of_two_sizes_are_refused():
    write_pages("m.tif", [*as_bytes(MOVIE), as_bytes(MOVIE[0, 1:])])
    refused("Frame 12 has the shape", "m.tif")


@pytest.mark.parametrize("shape", [(10**7, 5, 5), (2, 10**5, 10**5)])
def test_a_movie_over_the_limit_is_refused_from_its_header(shape):
    with Path("m.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|b1", "fortran_order": False, "shape": shape})
    refused("over the limit", "m.npy")


@pytest.mark.parametrize("name", ["bool.NPY", "bytes.tif", "lzw.tif", "m.gif", "m.avi", "v73.mat", "m.nc", "png"])
def test_memory_does_not_follow_the_length(name, monkeypatch):
    monkeypatch.setattr(stored, "_SLAB_BYTES", 2**18)
    monkeypatch.setattr(stored, "_LARGEST_SLAB_BYTES", 2**19)
    movie = grown(200, (200, 200))
    written(name, movie)
    tracemalloc.start()
    found = read_movie(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.gaps == 199 and peak < movie.size * 0.6


def test_a_misspelt_setting_in_python_is_bad_input():
    with pytest.raises(InputError, match="Did you mean 'threshold'"):
        read_movie("movie.npy", treshold=90)
