"""A photo's file after an angle is undone: its pixels, its depth and its metadata."""

import io
import math

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import encode, smooth, with_orientation
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from recnn_pipelines.errors import ImageError
from recnn_pipelines.images import exif
from recnn_pipelines.images.decode import decode
from recnn_pipelines.images.rewrite import straightened
from recnn_pipelines.images.transforms import largest_rectangle, undo

PHOTO = smooth(0, 45, 70)  # No multiple of a JPEG's blocks.
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6" dc:title="Pier"/></x:xmpmeta>'


def rewritten(data, angle, whole=False):
    form = decode(data).format
    return straightened(data, f"photo.{form}", form, angle, whole)


def camera_exif(orientation=6):
    tags = with_orientation(orientation) if orientation else Image.Exif()
    tags[271] = "A maker"
    tags.get_ifd(0x8769).update({0x9003: "2020:01:02 03:04:05", 0xA002: 70, 0xA003: 45})
    tags.get_ifd(0x8825)[1] = "N"
    return tags


def gap(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).mean()


@given(
    st.integers(0, 8), st.sampled_from([-180, -90, 90, 180]), st.sampled_from("<>"), st.booleans()
)
def test_a_quarter_turn_of_a_jpeg_loses_nothing(orientation, angle, order, progressive):
    (tags := camera_exif(orientation)).endian = order
    data = encode(PHOTO, "JPEG", exif=tags.tobytes(), icc_profile=PROFILE, progressive=progressive)
    result = rewritten(data, angle)
    assert np.array_equal(decode(result).pixels, np.rot90(decode(data).pixels, -angle // 90))
    assert result.endswith(data[data.index(b"\xff\xda") :])
    kept = Image.open(io.BytesIO(result)).getexif()
    assert kept[271] == "A maker" and kept.get_ifd(0x8769)[0x9003] == "2020:01:02 03:04:05"


@pytest.mark.parametrize("block", [b"", b"Exif\0\0II*\0\xff\xff\0\0", b"Exif\0\0nonsense"])
def test_a_jpeg_with_no_usable_exif_gets_one(block):
    data = encode(PHOTO, "JPEG", exif=block)
    assert np.array_equal(decode(rewritten(data, 90)).pixels, np.rot90(decode(data).pixels, -1))


@given(st.binary(max_size=40), st.booleans())
def test_any_damaged_exif_block_is_survived(tail, resized):
    block = exif.changed(b"II*\0\x08\0\0\0" + tail, 3, (4, 5) if resized else None)
    (tags := Image.Exif()).load(block)
    assert tags.get(274, 3) == 3 and (resized or 274 in tags)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_metadata_is_kept_and_the_orientation_is_applied_once(form):
    extra = {"xmp": XMP, "comment": b"a note"}
    if form == "PNG":
        (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", XMP.decode())
        extra = {"pnginfo": text}
    data = encode(PHOTO, form, exif=camera_exif().tobytes(), icc_profile=PROFILE, **extra)
    result = rewritten(data, 17)
    assert gap(decode(result).pixels, undo(decode(data).pixels, 17, False)) < 4
    image = Image.open(io.BytesIO(result))
    tags = image.getexif()
    assert image.format == form and image.info["icc_profile"] == PROFILE
    assert tags[271] == "A maker" and tags.get(274, 1) == 1 and tags.get_ifd(0x8825)[1] == "N"
    assert tags.get_ifd(0x8769)[0x9003] == "2020:01:02 03:04:05"
    if form != "TIFF":
        assert image.info["xmp"] == XMP.replace(b'"6"', b'"1"')
        assert (tags.get_ifd(0x8769)[0xA002], tags.get_ifd(0x8769)[0xA003]) == image.size
    if form == "JPEG":
        assert image.info["comment"] == b"a note"


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        *(("PNG", mode) for mode in ("1", "L", "LA", "P", "RGBA")),
        *(("TIFF", mode) for mode in ("1", "P", "RGBA", "CMYK")),
        *(("JPEG", "L"), ("JPEG", "CMYK"), ("BMP", "RGB"), ("GIF", "P"), ("PPM", "RGB")),
    ],
)
def test_the_mode_is_kept(form, mode):
    data = encode(Image.fromarray(PHOTO).convert(mode, dither=Image.Dither.NONE), form)
    assert np.array_equal(decode(rewritten(data, 90)).pixels, np.rot90(decode(data).pixels, -1))
    result = rewritten(data, -25)
    assert Image.open(io.BytesIO(result)).mode == mode
    assert gap(decode(result).pixels, undo(decode(data).pixels, -25, False)) < 10


@pytest.mark.parametrize(
    "options",
    [None, {}, {"byteorder": ">", "tile": (16, 16), "compression": "lzw", "predictor": True}],
)
def test_sixteen_bit_colour_stays_so(options):
    deep, file = PHOTO.astype("uint16") * 256 + 7, io.BytesIO()
    if options is not None:
        tifffile.imwrite(file, deep, photometric="rgb", iccprofile=PROFILE, **options)
    data = file.getvalue() or bytes(imagecodecs.png_encode(deep))
    for angle in (90, 33):
        pixels = decode(result := rewritten(data, angle)).pixels
        assert pixels.dtype == np.uint16 and np.array_equal(pixels, undo(deep, angle, False))
    assert options is None or PROFILE in result


def test_heic_keeps_its_metadata():
    file = pillow_heif.from_pillow(Image.fromarray(smooth(0, 96, 128)))
    file.save(data := io.BytesIO(), exif=camera_exif(1).tobytes(), icc_profile=PROFILE, quality=95)
    result = rewritten(data.getvalue(), 90)
    assert gap(decode(result).pixels, np.rot90(decode(data.getvalue()).pixels, -1)) < 4
    info = pillow_heif.open_heif(io.BytesIO(result)).info
    assert info["icc_profile"] == PROFILE and b"A maker" in info["exif"]


def test_files_that_would_lose_something_are_refused():
    frames = [Image.fromarray(smooth(seed)) for seed in range(2)]
    for form in ("GIF", "PNG", "TIFF"):
        with pytest.raises(ImageError, match=r"animation|pages"):
            rewritten(encode(frames[0], form, save_all=True, append_images=frames[1:]), 90)
    with pytest.raises(ImageError, match="cannot be written"):
        straightened(encode(PHOTO, "TIFF"), "raw.nef", "TIFF", 90, False)


@given(st.integers(20, 200), st.integers(20, 200), st.floats(-180, 180))
def test_the_crop_is_inside_the_photo_and_cannot_grow(width, height, angle):
    across, down = largest_rectangle(width, height, angle) if angle % 90 else (1, 1)
    sin, cos = abs(math.sin(math.radians(angle))), abs(math.cos(math.radians(angle)))
    assert across * cos + down * sin <= width + 1e-6 and across * sin + down * cos <= height + 1e-6
    if angle % 90 and min(sin, cos) > 1e-3:
        widths = np.linspace(0, max(width, height) * 1.5, 400)
        heights = np.minimum((width - widths * cos) / sin, (height - widths * sin) / cos)
        assert across * down >= (widths * heights).max() - 1e-6


def test_undoing_pillows_turn_gives_the_photo_back():
    turned = np.asarray(Image.fromarray(PHOTO).rotate(112, Image.BICUBIC, expand=True))
    whole = undo(turned, 112, whole=True)
    top, left = (np.array(whole.shape[:2]) - PHOTO.shape[:2]) // 2
    assert gap(whole[top + 3 : top + 42, left + 3 : left + 67], PHOTO[3:42, 3:67]) < 5
    assert not whole[0, 0].any()


@pytest.mark.parametrize("form", ["TIFF", "BMP", "PNG"])
def test_pixels_that_are_not_square_turn_with_the_picture(form):
    turned = Image.open(io.BytesIO(rewritten(encode(PHOTO, form, dpi=(204, 98)), 90)))
    assert tuple(map(round, turned.info["dpi"])) == (98, 204)


def test_a_heic_of_two_pictures_is_refused():
    (file := pillow_heif.from_pillow(Image.fromarray(PHOTO))).add_from_pillow(
        Image.new("RGB", (9, 9))
    )
    file.save(buffer := io.BytesIO())
    with pytest.raises(ImageError, match="several pictures"):
        rewritten(buffer.getvalue(), 90)
