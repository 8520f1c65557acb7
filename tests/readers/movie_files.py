"""Write one movie in the ways that other programs do."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import xarray
import zarr
from PIL import Image

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.movies import MovieReader
from hpcmfp.readers.movies.settings import MovieSettings


def grown(frames=12, shape=(9, 7), seed=0):
    """Gas that gains one block a frame, from the middle of the bottom row."""
    rng, movie = np.random.default_rng(seed), np.zeros((frames, *shape), bool)
    block = np.array([shape[0] - 1, *(size // 2 for size in shape[1:])])
    for frame in range(frames):
        while movie[frame][tuple(block)]:
            block = np.clip(block + rng.choice([-1, 1]) * rng.permutation(np.eye(len(shape), dtype=int))[0], 0, None)
            block = np.minimum(block, np.subtract(shape, 1))
        movie[(slice(frame, None), *block)] = True
    return movie


def as_bytes(movie):
    return movie * np.uint8(255)


def as_rgb(movie, colour=(200, 30, 0)):
    return movie[..., None] * np.array(colour, np.uint8)


def write_folder(name, frames, names="img{}.png", **options):
    Path(name).mkdir()
    for number, frame in enumerate(frames, 1):
        (frame if isinstance(frame, Image.Image) else Image.fromarray(frame)).save(
            Path(name, names.format(number)), **options
        )


def write_pages(name, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others, **options)


def write_video(name, frames, codec="libx264", pixels="yuv444p", rotation=0, mirror=(False, False), **options):
    with av.open(name, "w", options=options) as file:
        stream = file.add_stream(codec, rate=25, options={"crf": "8"} if codec.startswith("lib") else {})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        if rotation or any(mirror):
            stream.set_display_rotation(rotation, *mirror)
        given = "gray" if frames.dtype == np.uint8 else "gray16le"
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(frame), format="rgb24" if frame.ndim == 3 else given
            )
            file.mux(stream.encode(picture))
        file.mux(stream.encode())


def copy_stream(source, target):
    """Into another container, without decoding."""
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        stream.time_base = Fraction(1, 600)
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)


def append_matlab_object(name, variable, kind="string"):
    """As MATLAB v7 saves a string or a table: an opaque element, which has no shape."""

    def element(code, content):
        return struct.pack("<II", code, len(content)) + content + bytes(-len(content) % 8)

    def flags(array_class):
        return element(6, struct.pack("<II", array_class, 0))

    numbers = element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    reference = element(14, flags(13) + element(5, struct.pack("<ii", 6, 1)) + element(1, b"") + numbers)
    texts = b"".join(element(1, text.encode()) for text in (variable, "MCOS", kind))
    with Path(name).open("ab") as file:
        file.write(element(14, flags(17) + texts + reference))


def write_hdf5(name, header=0, compression="gzip", **arrays):
    with h5py.File(name, "w", userblock_size=header) as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression=compression)


def write_matlab_73(name, **arrays):
    write_hdf5(name, 512, **{key: array.T for key, array in arrays.items()})
    with Path(name).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _appended(name, movie):
    for frame in as_bytes(movie):
        tifffile.imwrite(name, frame, append=True)


def _swapped_palette(frame):
    image = Image.fromarray((~frame).astype(np.uint8)).convert("P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    return image


def _mixed_modes(movie):
    modes = "1", "L", "P", "RGB", "RGBA", "LA"
    return [Image.fromarray(frame).convert(modes[number % 6]) for number, frame in enumerate(movie)]


def _labelled(movie, *axes):
    array = xarray.DataArray(as_bytes(movie), dims=("time", "y", "x"), coords={"time": np.arange(len(movie))})
    return array.transpose(*axes).to_dataset(name="gas")


def _time_last(movie):
    return np.moveaxis(movie, 0, -1)


_SWAPPED = np.array([[65535] + [0] * 255] * 3, np.uint16)

WRITERS = {
    "bool.NPY": lambda name, m: np.lib.format.open_memmap(name, "w+", bool, m.shape).__setitem__(..., m),
    "big-endian.npy": lambda name, m: np.save(name, m.astype(">f4")),
    "fortran.npz": lambda name, m: np.savez_compressed(name, gas=np.asfortranarray(m * 1), times=np.arange(len(m))),
    "png": lambda name, m: write_folder(name, m),
    "png-16-bit": lambda name, m: write_folder(name, m * np.uint16(65535), "{:04}.PNG"),
    "png-rgb": lambda name, m: write_folder(name, as_rgb(m)),
    "png-mixed": lambda name, m: write_folder(name, _mixed_modes(m)),
    "png-palette": lambda name, m: write_folder(name, map(_swapped_palette, m)),
    "png-clear": lambda name, m: write_folder(name, np.stack([as_bytes(m | True)] * 3 + [as_bytes(m)], -1)),
    "bmp.d": lambda name, m: write_folder(name, m * np.uint8(1), "Frame ({}).bmp"),
    "jpeg": lambda name, m: write_folder(name, as_bytes(m), "{}.jpg", quality=90),
    "tiffs": lambda name, m: write_folder(name, as_rgb(m), "t{}.tif"),
    "bytes.tif": lambda name, m: tifffile.imwrite(name, as_bytes(m), photometric="minisblack"),
    "planar.tif": lambda name, m: tifffile.imwrite(name, as_bytes(m), photometric="rgb", planarconfig="separate"),
    "bool.tif": lambda name, m: tifffile.imwrite(name, m),
    "white-is-zero.tif": lambda name, m: tifffile.imwrite(name, as_bytes(~m), photometric="miniswhite"),
    "palette.tif": lambda name, m: tifffile.imwrite(name, ~m * np.uint8(1), photometric="palette", colormap=_SWAPPED),
    "rgb.tiff": lambda name, m: tifffile.imwrite(name, as_rgb(m), compression="zlib"),
    "imagej.tif": lambda name, m: tifffile.imwrite(
        name, m * np.uint16(4095), imagej=True, byteorder=">", truncate=True, metadata={"axes": "ZYX"}
    ),
    "imagej-channels.tif": lambda name, m: tifffile.imwrite(name, as_bytes(m), imagej=True, photometric="minisblack"),
    "appended.tif": _appended,
    "lzw.tif": lambda name, m: write_pages(name, as_bytes(m), compression="tiff_lzw"),
    "fax.tif": lambda name, m: write_pages(name, m, compression="group4"),
    "upside-down.tif": lambda name, m: write_pages(name, as_bytes(m)[:, ::-1], tiffinfo={274: 4}),
    "m.gif": lambda name, m: write_pages(name, as_bytes(m), duration=40),
    "animated.png": lambda name, m: write_pages(name, as_rgb(m), duration=40),
    "m.mp4": lambda name, m: write_video(name, as_bytes(m)),
    "phone.mov": lambda name, m: write_video(name, np.rot90(as_bytes(m), -1, (1, 2)), rotation=90),
    "m.avi": lambda name, m: write_video(name, as_bytes(m), "ffv1", "gray"),
    "m.mkv": lambda name, m: write_video(name, as_bytes(m)),
    "v5.mat": lambda name, m: scipy.io.savemat(name, {"BW": _time_last(m) * 1.0, "inlet": [9, 4], "note": "a"}),
    "v7.mat": lambda name, m: scipy.io.savemat(name, {"BW": _time_last(m)}, do_compression=True),
    "v73.mat": lambda name, m: write_matlab_73(name, BW=_time_last(m) * np.uint8(1), inlet=np.ones((1, 2))),
    "m.h5": lambda name, m: write_hdf5(name, **{"run/gas": m, "run/times": np.arange(len(m))}),
    "m.nc": lambda name, m: _labelled(m, "y", "x", "time").to_netcdf(name),
    "classic.nc": lambda name, m: (_labelled(m, ...) > 0).to_netcdf(name, format="NETCDF3_CLASSIC"),
    "array.zarr": lambda name, m: zarr.create_array(name, data=m, chunks=(5, 4, 4)),
    "zarr-2": lambda name, m: _labelled(m, "y", "time", "x").to_zarr(name, zarr_format=2),
    "group.zarr": lambda name, m: _labelled(m, "y", "x", "time").to_zarr(name, consolidated=False),
}


def reads_as(expected, path, source=None, **options):
    """Returns the reader's notes."""
    reader = MovieReader(Path(path), MovieSettings(**options), source)
    np.testing.assert_array_equal(reader.read().to_array(), expected)
    return " ".join(reader.notes)


def refused(message, path, source=None, **options):
    with pytest.raises(InputError, match=message):
        MovieReader(Path(path), MovieSettings(**options), source).read()


def written(name, movie):
    WRITERS[name](name, movie)
    return Path(name)
