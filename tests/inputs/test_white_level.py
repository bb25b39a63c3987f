"""One scale holds for a whole domain, and an overshoot does not change it."""

import numpy as np
import pytest
import tifffile

from pcam.data.decoding import Decoding
from pcam.data.images import decode_image, from_array, read_image
from pcam.errors import UserError
from pcam.inputs.domain import DataSettings, index_domain
from pcam.inputs.given_labels import with_given_labels


def tile(value, dtype, odd=None, count=1):
    """Even, but for its last `count` pixels."""
    values = np.full((256, 3), value, dtype)
    if odd is not None:
        values[-count:] = odd
    return values.reshape(16, 16, 3)


def write(folder, *tiles):
    for number, values in enumerate(tiles):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / "ab"[number % 2] / f"{number}.tif", values, photometric="rgb")
    return folder


def corners(domain):
    """The first pixel of each image, in the order of `write`."""
    rows = sorted(
        zip(domain.images, domain.decodings, strict=True), key=lambda e: e[0].entry.path.name
    )
    return [decode_image(i.entry.path.read_bytes(), "", d).getpixel((0, 0))[0] for i, d in rows]


@pytest.mark.parametrize(
    ("dtype", "white", "odd", "count"),
    [
        ("f4", 1, 1.04, 1),
        ("f4", 1, 1.6, 100),
        ("f4", 1, 9000, 1),
        ("f4", 1, -0.02, 100),
        ("f4", 1, np.nan, 100),
        ("f4", 255, 260, 100),
        ("i2", 255, 300, 1),
        ("i2", 255, 300, 100),
    ],
)
def test_an_overshoot_changes_no_scale_wherever_pixels_come_in(tmp_path, dtype, white, odd, count):
    odd_one = tile(0.4 * white, dtype, odd, count)
    domain = index_domain([write(tmp_path, odd_one, tile(0.8 * white, dtype))], "a", 0)
    assert (domain.decoding.white_level, corners(domain)) == (white, [102, 204])
    assert read_image(tmp_path / "a/0.tif").getpixel((0, 0))[0] == 102
    for level in (None, white, *[4095] * (white == 1)):
        assert from_array(odd_one, "", Decoding(white_level=level)).getpixel((0, 0))[0] == 102


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
def test_dark_and_bright_images_share_one_scale(tmp_path, dtype, white):
    tiles = [tile(value, dtype) for value in (1, 0.2 * white, 0.8 * white)]
    domain = index_domain([write(tmp_path, *tiles)], "a", 0)
    assert corners(domain) == [round(255 / white), 51, 204]


def test_one_faulty_image_does_not_darken_the_others(tmp_path):
    tiles = [tile(value, "u2") for value in (819, 1638, 3276, 65535)]
    assert corners(index_domain([write(tmp_path, *tiles)], "a", 0)) == [51, 102, 204, 255]


def test_a_level_for_counts_leaves_a_domain_of_fractions_alone(tmp_path):
    folder = write(tmp_path, tile(0.4, "f4"))
    assert corners(index_domain([folder], "a", 0, decoding=Decoding(white_level=4095))) == [102]


def test_a_model_of_fractions_does_not_see_whole_numbers_as_white():
    assert from_array(tile(102, "i8"), "", Decoding(white_level=1)).getpixel((0, 0))[0] == 102


@pytest.mark.parametrize(
    ("tiles", "message"),
    [
        ([tile(0.9, "f4", -0.9, 100)], "from -0.9 to 0.9.*fit no known range"),
        ([tile(0.5, "f4"), tile(900, "u2")], r"a/0\.tif, hold fractions.*b/1\.tif, hold whole"),
    ],
)
def test_a_domain_without_one_scale_is_refused(tmp_path, tiles, message):
    with pytest.raises(UserError, match=message):
        index_domain([write(tmp_path, *tiles)], "a", 0)


def test_a_given_image_keeps_the_targets_scale_in_the_source(tmp_path):
    source = write(tmp_path / "source", tile(52428, "u2"), tile(26214, "u2"))
    target = write(tmp_path / "target", tile(3276, "u2"), tile(3000, "u2"), tile(819, "u2"))
    given = tmp_path / "given.csv"
    given.write_text("path,label\ntarget/a/2.tif,a\n")
    domain = with_given_labels(
        index_domain([source], "a", 0),
        [given],
        DataSettings(max_unreadable=0, class_mapping={}),
        targets=[target],
    )
    assert corners(domain) == [204, 102, 51]
