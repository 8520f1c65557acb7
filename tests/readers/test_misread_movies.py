"""Files that invite a wrong reading: labels, turned pictures, deep colour, volumes and missing values."""

import tomllib
from pathlib import Path

import imagecodecs
import netCDF4
import numpy as np
import pytest
import scipy.io
import tifffile
import xarray
from PIL import Image, ImageOps

from hpcmfp.errors import InputError
from hpcmfp.percolation import Fields
from hpcmfp.readers.movies import matlab
from hpcmfp.readers.movies.movies import read_mask
from hpcmfp.studies.evidence.sections.movie import MovieSection
from tests.readers.movie_files import (
    append_matlab_object,
    as_bytes,
    copy_stream,
    grown,
    reads_as,
    refused,
    write_folder,
    write_pages,
    write_video,
)

MOVIE = grown()
GRAINS = np.zeros(MOVIE.shape[1:], bool)
GRAINS[:2, :3] = True
LABELS = (MOVIE + 2 * GRAINS).astype(np.uint8)
PALETTE = np.array([[0, 0, 0], [139, 0, 0], [0, 139, 0]], np.uint8)
VOLUMES = grown(20, (6, 7, 5))


def enlarged(frames, factor=8):
    return frames.repeat(factor, axis=1).repeat(factor, axis=2)


@pytest.mark.parametrize(
    ("case", "advice", "settings"),
    [
        ("avi-stream-copy", None, {}),
        ("lighting-drift", None, {}),
        ("rgb-png-16-bit", None, {}),
        ("volume-folder", None, {}),
        ("exif-turns", "movie.orientation = 1", {"orientation": 1}),
        ("label-middle-value", "movie.label = 1, and movie.solid_label = 2", {"threshold": None, "label": 1}),
        ("colour-labels", '"#000000", "#00.*movie.label', {"label": 1}),
    ],
)
def test_the_reported_cases(shared, monkeypatch, case, advice, settings):
    monkeypatch.chdir(shared / "failing-cases" / case)
    keys = tomllib.loads(Path("study.toml").read_text())["movie"]
    if advice:
        refused(advice, **keys)
    reads_as(np.load("right.npy"), **keys | settings)


def in_palette(frame):
    image = Image.fromarray(frame).convert("P")
    image.putpalette(PALETTE.ravel().tolist())
    return image


LABELLED = {
    "m.tif": (lambda: tifffile.imwrite("m.tif", LABELS), 1, 2),
    "grey-as-rgb": (lambda: write_folder("grey-as-rgb", np.stack([LABELS] * 3, -1)), 1, 2),
    "rgb": (lambda: write_folder("rgb", PALETTE[LABELS]), "#8B0000", "#008b00"),
    "by-colour": (lambda: write_folder("by-colour", map(in_palette, LABELS)), "#8b0000", "#008b00"),
    "by-index": (lambda: write_folder("by-index", map(in_palette, LABELS)), 1, 2),
    "m.gif": (lambda: write_pages("m.gif", PALETTE[LABELS]), "#8b0000", "#008b00"),
    "m.npy": (lambda: np.save("m.npy", PALETTE[LABELS]), "#8b0000", "#008b00"),
}


@pytest.mark.parametrize("name", LABELLED)
def test_labels_are_picked_and_never_guessed(name):
    write, gas, solid = LABELLED[name]
    write()
    refused("not binary.*movie.label", name, [8, 3])
    refused("holds labels.*movie.label = .*movie.solid_label = ", name, [8, 3], threshold=0.5)
    refused("no frame holds gas. Its last frame holds .*movie.label", name, [8, 3], label=7)
    read = MovieSection(path=name, source=[8, 3], label=gas, solid_label=solid).read()
    np.testing.assert_array_equal(read.movie.to_array(), MOVIE)
    np.testing.assert_array_equal(read.lattice(Fields()).solid, GRAINS)
    reads_as(MOVIE | GRAINS, name, [8, 3], label=[gas, solid])


def test_a_threshold_may_take_in_grains_that_are_known_to_be_solid():
    tifffile.imwrite("m.tif", LABELS)
    np.save("solid.npy", GRAINS)
    read = MovieSection(path="m.tif", source=[8, 3], threshold=0.5, solid="solid.npy").read()
    np.testing.assert_array_equal(read.movie.to_array(), MOVIE)


def test_a_colour_is_picked_from_a_video():
    write_video("m.mp4", enlarged(PALETTE[LABELS]))
    reads_as(MOVIE, "m.mp4", label="#8b0000", coarsen=8)


def test_the_outside_of_a_circle_is_solid():
    np.save("m.npy", enlarged(MOVIE, 2))
    read = MovieSection(path="m.npy", source=[8, 3], circle=[14.5, 6.5, 7], coarsen=2).read()
    rows, columns = np.indices((18, 14))
    inside = (np.hypot(rows - 14.5, columns - 6.5) <= 7).reshape(9, 2, 7, 2).mean(axis=(1, 3)) >= 0.5
    np.testing.assert_array_equal(read.lattice(Fields()).solid, ~inside)
    np.testing.assert_array_equal(read.movie.to_array(), MOVIE & inside)


def tagged(frame, tag, name):
    exif = Image.Exif()
    exif[274] = tag
    Image.fromarray(frame).save(name, exif=exif)


@pytest.mark.parametrize("tag", range(1, 9))
def test_orientation_tags_turn_pictures_as_pillow_does(tag):
    Path("m").mkdir()
    for number, frame in enumerate(as_bytes(MOVIE)):
        tagged(frame, tag, f"m/{number}.png")
    shown = [np.asarray(ImageOps.exif_transpose(Image.open(f"m/{number}.png"))) > 0 for number in range(len(MOVIE))]
    reads_as(shown, "m")
    tagged(as_bytes(MOVIE)[5], tag % 8 + 1, "m/5.png")
    refused(f"5.png has the orientation tag .* movie.orientation = {tag} ", "m")
    reads_as(shown, "m", orientation=tag)


def test_each_orientation_tag_can_be_obeyed():
    write_folder("m", as_bytes(MOVIE))
    tagged(as_bytes(MOVIE)[5, ::-1, ::-1], 3, "m/img6.png")
    reads_as(MOVIE, "m", orientation="tags")


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [(True, False), (False, True)])
def test_a_mirrored_video_is_read_as_it_is_shown(rotation, mirror):
    """The file says to turn its frames anticlockwise, and then to mirror them."""
    stored = np.rot90(np.flip(as_bytes(MOVIE), 2 if mirror[0] else 1), -rotation // 90, (1, 2))
    write_video("m.mov", stored, rotation=rotation, mirror=mirror)
    reads_as(MOVIE, "m.mov")


@pytest.mark.parametrize(("pixels", "bits"), [("gray10le", 10), ("gray12le", 12), ("gbrp12le", 12)])
def test_deep_video_keeps_its_bits(pixels, bits):
    full = 2**bits - 1
    water = round(100.2 * full / 255)  # both levels round to 100 of 255
    counts = water - MOVIE * (2 if bits == 10 else 8)
    write_video("m.mkv", np.rint(counts * 65535 / full).astype(np.uint16), "ffv1", pixels)
    middle = (water + counts.min()) / 2
    reads_as(MOVIE, "m.mkv", threshold=middle, invert=True)
    reads_as(MOVIE, "m.mkv", threshold=middle * 255 / full, invert=True)


@pytest.mark.parametrize(("codec", "pixels"), [("mjpeg", "yuvj444p"), ("mpeg4", "yuv420p")])
def test_a_stream_that_was_copied_into_avi_is_whole(codec, pixels):
    write_video("m.mov", enlarged(as_bytes(MOVIE)), codec, pixels)
    copy_stream("m.mov", "m.avi")
    reads_as(MOVIE, "m.avi", threshold=128, coarsen=8)
    content = Path("m.avi").read_bytes()
    Path("m.avi").write_bytes(content[: content.rindex(b"idx1") // 10 * 9])
    refused("ends early", "m.avi", threshold=128, coarsen=8)


@pytest.mark.parametrize("kind", ["rgb.png", "rgba.png", "grey-alpha.png", "rgb.ppm"])
def test_deep_colour_pictures_keep_their_bits(kind):
    Path("m").mkdir()
    for number, frame in enumerate((3000 - 40 * MOVIE).astype(np.uint16)):
        planes = [frame] * (3 if "rgb" in kind else 1) + [np.full_like(frame, 65535)] * ("a" in kind)
        pixels = np.stack(planes, -1)
        content = imagecodecs.png_encode(pixels) if "png" in kind else b"P6 7 9 4095\n" + pixels.astype(">u2").tobytes()
        Path(f"m/{number}{kind}").write_bytes(content)
    reads_as(MOVIE, "m", threshold=2980, invert=True)


@pytest.mark.parametrize("layers", [3, 5])
@pytest.mark.parametrize("style", ["imagej", "ome", "pages", "array"])
def test_a_folder_of_stacks_is_a_3d_movie(style, layers):
    movie = grown(20, (6, 7, layers))
    Path("m").mkdir()
    for number, volume in enumerate(as_bytes(movie)):
        name, slices = f"m/{number}.tif", np.moveaxis(volume, 2, 0)
        if style == "pages":
            write_pages(name, slices)
        elif style == "array":
            tifffile.imwrite(name, volume, photometric="minisblack")
        else:
            tifffile.imwrite(name, slices, metadata={"axes": "ZYX"}, photometric="minisblack", **{style: True})
    reads_as(movie, "m", [5, 3, 1] if style == "array" else "bottom")
    np.testing.assert_array_equal(read_mask(Path("m/19.tif")), movie[-1])


def test_a_folder_of_movies_is_named_and_a_single_stack_is_a_movie():
    Path("m").mkdir()
    tifffile.imwrite("m/1.tif", as_bytes(MOVIE), imagej=True, metadata={"axes": "TYX"})
    reads_as(MOVIE, "m")
    tifffile.imwrite("m/2.tif", as_bytes(MOVIE), imagej=True, metadata={"axes": "TYX"})
    refused("1.tif is a movie itself", "m")


@pytest.mark.parametrize("form", ["hyperstack", "folder", "netcdf"])
@pytest.mark.parametrize("movie", [MOVIE, VOLUMES], ids=["2D", "3D"])
def test_a_channel_settles_a_movie_of_several(form, movie):
    slices = np.moveaxis(movie, 3, 1) if movie.ndim == 4 else movie
    both, axes = as_bytes(np.stack([~slices, slices], -3)), "Z" * (movie.ndim == 4) + "CYX"
    path = {"hyperstack": "m.tif", "folder": "m", "netcdf": "m.nc"}[form]
    if form == "hyperstack":
        tifffile.imwrite(path, both, imagej=True, metadata={"axes": "T" + axes})
    elif form == "folder":
        Path(path).mkdir()
        for number, frame in enumerate(both):
            tifffile.imwrite(f"m/{number}.tif", frame, imagej=True, metadata={"axes": axes})
    else:
        xarray.DataArray(both, dims=list("t" + axes.lower())).transpose(..., "y", "x", *axes[:-3].lower()).to_netcdf(
            path
        )
    refused("2 channels. Set movie.channel", path, "bottom")
    refused("movie.channel = 2, but", path, "bottom", channel=2)
    reads_as(movie, path, "bottom", channel=1)


def numbered(stems):
    Path("m").mkdir()
    for stem, frame in zip(stems, MOVIE, strict=False):
        np.save(f"m/{stem}.npy", frame)
    return MOVIE[: len(stems)]


@pytest.mark.parametrize(
    "stems",
    [
        [f"run2.{number}" for number in range(5, 16)],
        [f"0.50mm-run2.{number}" for number in range(8, 13)],
        ["run2.5", "run2.15", "run2.25", "run2.35"],
        ["t0.25", "t0.5", "t0.75"],
        ["t0.05", "t0.1", "t0.37", "t1.2"],
        ["t0.0", "t0.13", "t0.4", "t1.27"],
        ["t0.10", "t0.25", "t0.50", "t1.00"],
    ],
)
def test_names_settle_whether_a_dot_is_a_decimal_point(stems):
    reads_as(numbered(stems), "m")


@pytest.mark.parametrize(
    ("stems", "numbering"),
    [(["a2.5", "a2.7", "a2.11", "a2.12"], "whole"), (["a2.11", "a2.12", "a2.5", "a2.7"], "decimal")],
)
def test_an_order_in_doubt_needs_a_setting(stems, numbering):
    movie = numbered(stems)
    refused('movie.numbering = "decimal" if a2.11.npy comes before a2.5.npy', "m")
    reads_as(movie, "m", numbering=numbering)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("dtype", "fill"), [("uint8", 255), ("int16", 9999), ("float32", 1e20)])
def test_zarrs_fill_values_hold_no_gas(version, dtype, fill):
    data = xarray.Dataset({"gas": (("time", "y", "x"), np.where(GRAINS, np.nan, MOVIE))}, {"time": range(len(MOVIE))})
    encoding = {"gas": {"dtype": dtype, "_FillValue": fill}}
    data.to_zarr("m.zarr", group="run", zarr_format=version, encoding=encoding, consolidated=False)
    reads_as(MOVIE, "m.zarr", threshold=0.5)
    reads_as(MOVIE, "m.zarr")


def in_netcdf(values, dtype, **attributes):
    with netCDF4.Dataset("m.nc", "w") as file:
        axes = [file.createDimension(name, size) for name, size in zip(("time", "y", "x"), values.shape, strict=True)]
        variable = file.createVariable("gas", dtype, axes)
        variable[:] = values
        variable.setncatts(attributes)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u2", "u4"])
def test_pixels_that_netcdf_never_wrote_hold_no_gas(dtype):
    values = np.ma.array(MOVIE * 1, mask=np.broadcast_to(GRAINS, MOVIE.shape).copy())
    in_netcdf(values, dtype)
    reads_as(MOVIE, "m.nc", threshold=0.5)
    values[-1] = np.ma.masked
    in_netcdf(values, dtype)
    refused("Frame 11 .* fill values", "m.nc", threshold=0.5)


def test_white_is_not_netcdfs_default_fill_and_a_valid_range_counts():
    in_netcdf(MOVIE * 65535, "u2")
    reads_as(MOVIE, "m.nc")
    in_netcdf(np.where(GRAINS, 77, MOVIE), "i1", valid_range=np.array([0, 1], "i1"))
    reads_as(MOVIE, "m.nc", threshold=0.5)


def test_matlab_strings_and_tables_are_passed_over(monkeypatch):
    scipy.io.savemat("m.mat", {"gas": np.moveaxis(MOVIE, 0, -1)}, do_compression=True)
    append_matlab_object("m.mat", "title")
    append_matlab_object("m.mat", "log", "table")
    reads_as(MOVIE, "m.mat")
    refused(r"no single array named 'title'; it holds gas \(9, 7, 12\)", "m.mat", variable="title")
    monkeypatch.setattr(matlab, "MAX_WHOLE_BYTES", 100)
    refused("over the limit.*-v7.3", "m.mat")


def test_a_solid_mask_of_two_colours_is_refused():
    Image.fromarray(PALETTE[LABELS[-1]]).save("solid.png")
    with pytest.raises(InputError, match="not binary"):
        read_mask(Path("solid.png"))
