from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hpcmfp.config import validate
from hpcmfp.errors import InputError
from hpcmfp.studies.evidence.sections.fields import FieldsSection, identity_of
from tests.support import as_json, refusal, succeed

pytestmark = pytest.mark.usefixtures("few_runs")

LABELS = np.ones((24, 15), np.uint8)
LABELS[8:11] = 2  # a seal
LABELS[:, 0] = 0
COLOURS = np.array([[0, 0, 0], [200, 100, 0], [0, 100, 200]], np.uint8)  # the sands are equally bright
SANDS = """
[[fields.layers]]
label = 0
solid = true
[[fields.layers]]
label = 1
displacement_pressure = 1
pore_size_index = 5
[[fields.layers]]
label = 2
displacement_pressure = 40
pore_size_index = 3
"""


def section(path, labels=(0, 1, 2), **settings):
    sands = [{"solid": True}, *({"displacement_pressure": value, "pore_size_index": 3} for value in (1, 40))]
    layers = [{"label": label} | sand for label, sand in zip(labels, sands, strict=False)]
    return validate(FieldsSection, {"path": path, "layers": layers} | settings, "fields")


def test_a_map_means_the_same_in_every_format():
    np.save("map.npy", LABELS)
    np.savez("map.npz", layers=LABELS.astype(float), other=LABELS * 0)
    Image.fromarray(LABELS).save("grey.tif")
    Image.fromarray(COLOURS[LABELS]).save("colour.png")
    indexed = Image.fromarray(LABELS)
    indexed.putpalette(COLOURS.tobytes())
    indexed.save("indexed.png")
    colours = "#000000", "#C86400", ["#0064c8", "#ffffff"]
    sections = [section(path) for path in ("map.npy", "map.npz", "grey.tif", "indexed.png")]
    sections += [section(path, colours) for path in ("colour.png", "indexed.png")]
    for own in sections:
        np.testing.assert_array_equal(own.fields(0).layers.displacement_pressure, np.take([np.inf, 1, 40], LABELS))
    assert len({identity_of(own, own.fields(0))[1] for own in sections}) == 1


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("map.npy", {"labels": (0, 1)}, "labels without a layer: 2. Add"),
        ("map.png", {}, 'labels without a layer: "#c86400", "#0064c8"'),
        ("soft.png", {}, "without smoothing"),
        ("map.jpg", {}, "lossy"),
        ("map.npy", {"labels": (0, 1, [2, 1])}, "label 1 is in two"),
        ("map.npy", {"labels": (0, 1, "red")}, r"fields.layers\[3\].label.*a colour such as"),
        ("map.npy", {"kind": "fixed"}, "has no layers"),
        ("map.npy", {"kind": "layered", "layers": []}, "for each label"),
        ("map.npy", {"layers": [{"label": 1, "displacement_pressure": 3}]}, r"layers\[1\]: give both"),
        (None, {}, "needs path"),
    ],
)
def test_bad_maps_are_refused(path, settings, message):
    np.save("map.npy", LABELS)
    picture = Image.fromarray(COLOURS[LABELS])
    picture.save("map.png")
    picture.save("map.jpg")
    picture.resize((20, 31)).save("soft.png")
    with pytest.raises(InputError, match=message):
        section(path, **settings).fields(0)


def test_gas_pools_under_a_seal_and_the_layers_explain_it():
    np.save("map.npy", LABELS)
    shared = '[model]\nc = 100\nreinvasion = false\n[fields]\npath = "map.npy"\n' + SANDS
    Path("made.toml").write_text("[movie]\nsource = [20, 7]\ninvasions = 40\nblock_mm = 10\n" + shared)
    succeed("simulate", "made.toml", "--out", "movie.npz")
    last = np.load("movie.npz")["movie"][-1]
    assert last[11, 1:].all() and not last[:8].any() and not last[:, 0].any()

    study = 'study = "evidence"\nestimator.members = 400\n[movie]\npath = "movie.npz"\nsource = [20, 7]\n'
    Path("study.toml").write_text(study + shared)
    Path("even.toml").write_text(study + shared.partition("[fields]")[0])
    for name in "study", "even":
        succeed("run", f"{name}.toml", "--out", name)
    layered, even = (as_json("report", name)["models"][0] for name in ("study", "even"))
    assert layered["log_evidence"] > even["log_evidence"] + 20
    Path("map.npy").unlink()
    succeed("report", "study")
    assert "(1, 5), (40, 3)" in next(Path().rglob("*.html")).read_text()

    np.save("map.npy", np.roll(LABELS, 1, axis=0))
    assert "fields" in refusal("run", "study.toml", "--out", "study")
    np.save("map.npy", LABELS.T)
    assert "map of layers has the shape (15, 24)" in refusal("run", "study.toml", "--out", "other")
