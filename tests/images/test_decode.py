"""Every image form gives the right pixel values, and the resize keeps its promise."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import rasterio
import tifffile
from helpers import encode, smooth, with_orientation
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from recnn_pipelines.data.preprocess import ImageSpec
from recnn_pipelines.data.resize import resize
from recnn_pipelines.errors import ImageError
from recnn_pipelines.images.decode import decode

RGB = smooth(0, 30, 41)
DEEP = smooth(1, 30, 41, 5).astype("uint16") * 16 + 3


def tiff(*arrays, **options):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for array in arrays:
            writer.write(array, **options)
    return buffer.getvalue()


def dicom(pixels, interpretation, bits=None, stream=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, interpretation, bits or 8 * pixels.itemsize)
    if stream is not None:
        file.file_meta.TransferSyntaxUID, encoded = stream
        file.PixelData = pydicom.encaps.encapsulate([bytes(encoded)])
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.update(tags)
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def geotiff(pixels, mask=None, scale=None, driver="GTiff", **options):
    height, width, count = pixels.shape
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as memory:
        with memory.open(driver, width, height, count, dtype=pixels.dtype, **options) as file:
            file.write(np.moveaxis(pixels, -1, 0))
            if mask is not None:
                file.write_mask(mask)
            if scale is not None:
                file.scales, file.offsets = ([each] * count for each in scale)
        return memory.read()


def compressed_dicom(syntax, encoder, **options):
    return dicom(
        GREY[..., 0].copy(), "MONOCHROME2", 16, (syntax, encoder(GREY[..., 0].copy(), **options))
    )


def heic(pixels):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(
        buffer := io.BytesIO(), quality=-1, chroma=444
    )
    return buffer.getvalue()


PALETTE = Image.fromarray(RGB).quantize(64)
FROM_PALETTE = np.asarray(PALETTE.convert("RGB"))
PLANES, GREY = np.moveaxis(DEEP, -1, 0), DEEP[..., :1]
WIDE, HALF = smooth(3, 16, 15, 103), np.arange(30 * 41).reshape(30, 41, 1) < 41
FORMS = {
    "jpeg": (lambda: encode(RGB, "JPEG", quality=98, subsampling=0), RGB, 6),
    "progressive jpeg": (
        lambda: encode(RGB, "JPEG", quality=98, subsampling=0, progressive=True),
        RGB,
        6,
    ),
    "cmyk jpeg": (lambda: encode(Image.fromarray(RGB).convert("CMYK"), "JPEG", quality=98), RGB, 6),
    "grey png": (lambda: encode(RGB[..., 0], "PNG"), RGB[..., :1], 0),
    "palette png": (lambda: encode(PALETTE, "PNG"), FROM_PALETTE, 0),
    "16-bit grey png": (lambda: encode(DEEP[..., 0], "PNG"), GREY, 0),
    "16-bit colour png": (lambda: imagecodecs.png_encode(DEEP[..., :3].copy()), DEEP[..., :3], 0),
    "bmp": (lambda: encode(RGB, "BMP"), RGB, 0),
    "palette bmp": (lambda: encode(PALETTE, "BMP"), FROM_PALETTE, 0),
    "webp": (lambda: encode(RGB, "WEBP", lossless=True), RGB, 0),
    "gif": (lambda: encode(PALETTE, "GIF"), FROM_PALETTE, 0),
    "lzw tiff": (lambda: encode(RGB, "TIFF", compression="tiff_lzw"), RGB, 0),
    "palette tiff": (lambda: encode(PALETTE, "TIFF"), FROM_PALETTE, 0),
    "cmyk tiff": (lambda: encode(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB, 0),
    "bilevel tiff": (lambda: encode(RGB[..., 0] > 99, "TIFF"), 255 * (RGB[..., :1] > 99), 0),
    "white-is-zero tiff": (
        lambda: tiff(RGB[..., 0], photometric="miniswhite"),
        255 - RGB[..., :1],
        0,
    ),
    "five bands": (lambda: tiff(DEEP, photometric="minisblack", planarconfig="contig"), DEEP, 0),
    "five bands, tifffile's default": (lambda: tiff(DEEP), DEEP, 0),
    "planar, compressed": (
        lambda: tiff(PLANES, planarconfig="separate", compression="zstd"),
        DEEP,
        0,
    ),
    "a page a band": (lambda: tiff(*PLANES), DEEP, 0),
    "with a preview": (lambda: tiff(DEEP[..., 0], DEEP[::2, ::2, 0]), GREY, 0),
    "float tiff": (lambda: tiff(DEEP[..., 0] / np.float32(-7)), GREY / np.float32(-7), 0),
    "near infrared marked as alpha": (
        lambda: encode(smooth(2, bands=4), "TIFF"),
        smooth(2, bands=4),
        0,
    ),
    "opaque alpha tiff": (lambda: encode(Image.fromarray(RGB).convert("RGBA"), "TIFF"), RGB, 0),
    "preview first": (lambda: tiff(RGB[::4, ::4], RGB), RGB, 0),
    "more bands than columns": (lambda: geotiff(WIDE, interleave="band"), WIDE, 0),
    "jpeg by band": (
        lambda: geotiff(RGB, compress="jpeg", jpeg_quality=99, interleave="band"),
        RGB,
        3,
    ),
    "16-bit cmyk": (
        lambda: tiff(
            np.dstack([255 - RGB, 0 * RGB[..., 0]]) * np.uint16(257), photometric="separated"
        ),
        RGB,
        0,
    ),
    "premultiplied": (
        lambda: tiff(
            np.where(HALF, np.uint8([100, 100, 100, 128]), np.uint8(255)), extrasamples=[1]
        ),
        np.where(HALF, [164] * 3, 255),
        0,
    ),
    "large profile": (lambda: encode(RGB, "PNG", icc_profile=bytes(2_000_000)), RGB, 0),
    "avif": (lambda: encode(RGB, "AVIF", quality=100, subsampling="4:4:4"), RGB, 3),
    "jpeg 2000": (lambda: encode(RGB, "JPEG2000"), RGB, 0),
    "16-bit jpeg 2000": (
        lambda: bytes(imagecodecs.jpeg2k_encode(DEEP[..., :3].copy(), 0)),
        DEEP[..., :3],
        0,
    ),
    "dicom with empty tags": (
        lambda: dicom(RGB, "RGB", RescaleSlope=None, RescaleIntercept=None),
        RGB,
        0,
    ),
    "dicom in lossless jpeg": (
        lambda: compressed_dicom(
            pydicom.uid.JPEGLosslessSV1,
            imagecodecs.jpeg8_encode,
            lossless=True,
            predictor=1,
            bitspersample=16,
        ),
        GREY,
        0,
    ),
    "dicom in jpeg-ls": (
        lambda: compressed_dicom(pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        GREY,
        0,
    ),
    "dicom in jpeg 2000": (
        lambda: compressed_dicom(
            pydicom.uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode, level=0, codecformat="j2k"
        ),
        GREY,
        0,
    ),
    "heic": (lambda: heic(RGB), RGB, 3),
    "dicom colour": (lambda: dicom(RGB, "RGB"), RGB, 0),
    "dicom inverted": (lambda: dicom(DEEP[..., 0].copy(), "MONOCHROME1", 12), 4095 - GREY, 0),
    "dicom rescaled": (
        lambda: dicom(DEEP[..., 0].copy(), "MONOCHROME2", RescaleSlope=2, RescaleIntercept=-9),
        2.0 * GREY - 9,
        0,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_pixel_values(form):
    make, expected, tolerance = FORMS[form]
    pixels = decode(make()).pixels
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(float) - expected).max() <= tolerance


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "16-bit PNG"])
def test_exif_orientation(form, orientation):
    exif = with_orientation(orientation)
    data = encode(DEEP[..., 0] if "16" in form else RGB, form.split()[-1], exif=exif)
    expected = np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert expected.shape[:2] == ((41, 30) if orientation > 4 else (30, 41))
    np.testing.assert_array_equal(decode(data).pixels, expected)


def test_hidden_pixels_do_not_show():
    alpha = np.tile(np.uint8([0, 255]), (30, 21))[:, :41]
    pixels = decode(encode(np.dstack([RGB, alpha]), "PNG")).pixels
    assert (pixels[:, ::2] == 128).all() and np.array_equal(pixels[:, 1::2], RGB[:, 1::2])


def test_missing_values_stay_out_of_the_resize():
    band = np.full((8, 8), 500, "int16")
    band[:4], band[6, 6] = -9999, -9999
    reading = ImageSpec(4, channels=3, deep=True)
    for data in (
        tiff(band, extratags=[(42113, "s", 0, "-9999")]),
        tiff(np.where(band < 0, np.nan, band).astype("float32")),
    ):
        image = reading.prepare(reading.open(data))
        assert np.isnan(image[0]).all() and (image[1:] == 500).all()


LEFT = np.tile(np.arange(41) < 16, (30, 1))
LIT = np.maximum(RGB, 1) * LEFT[..., None]
PADDED = np.where(LEFT, DEEP[..., 0].astype("int16"), np.int16(-2000))
MISSING = {
    "mask": lambda: geotiff(RGB, LEFT),
    "mask of one band": lambda: geotiff(GREY, LEFT),
    "nodata": lambda: geotiff(LIT * np.uint8([0, 1, 1]), nodata=0),
    "lerc": lambda: geotiff(np.where(LEFT[..., None], GREY, np.float32("nan")), compress="lerc"),
    "16-bit alpha": lambda: imagecodecs.png_encode(np.dstack([GREY, LEFT * np.uint16(65535)])),
    "dicom": lambda: dicom(
        PADDED, "MONOCHROME2", PixelPaddingValue=-2000, RescaleSlope=1, RescaleIntercept=-1024
    ),
}


@pytest.mark.parametrize("form", MISSING)
def test_what_a_file_marks_as_missing_is(form):
    assert (decode(MISSING[form]()).valid() == LEFT[..., None]).all()


def test_an_image_with_no_data_is_refused():
    for image in (geotiff(0 * RGB, nodata=0), np.full((4, 4), np.nan)):
        with pytest.raises(ImageError, match="no data"):
            ImageSpec(8).prepare(ImageSpec(8).open(image))


def test_one_measurement_reads_the_same_however_it_is_stored():
    def spread(spec, files):
        return np.ptp([spec.open(data).pixels / 1 for data in files], axis=0).max()

    scenes = [geotiff(GREY + shift, scale=(1e-4, -1e-4 * shift)) for shift in (0, 1000)]
    scans = [dicom(GREY[..., 0] >> 2 << bits - 10, "MONOCHROME2", bits) for bits in (10, 12, 15)]
    assert spread(spec := ImageSpec(8), scenes) < 1e-6 and spread(spec, scans) <= 64
    stored = ImageSpec.from_dict({"size": 8, "bands": None})  # As a model of version 0.2 has it.
    assert spread(stored, scenes) == 1000


def test_raw_files_are_refused_by_name():
    mosaic = tiff(GREY[..., 0], photometric="cfa")
    dng = tiff(RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    for data in (mosaic, dng, b"FUJIFILMCCD-RAW 0201", b"\0\0\0\x18ftypcrx " + bytes(20)):
        with pytest.raises(ImageError, match="raw file"):
            decode(data)


def test_bands_are_chosen_from_one():
    np.testing.assert_array_equal(
        ImageSpec(8, bands=(5, 1)).open(tiff(DEEP)).pixels, DEEP[..., [4, 0]]
    )
    with pytest.raises(ImageError, match="3 bands, so no band 5"):
        ImageSpec(8, bands=(5,)).open(RGB)


def test_depths_are_never_confused():
    eight = ImageSpec(8)
    wide = eight.prepare(eight.open(RGB.astype("uint16") * 257))
    np.testing.assert_allclose(wide, eight.prepare(eight.open(RGB)), atol=1)
    for reading, image in (
        (eight, DEEP[..., :3]),
        (eight, RGB / 255),
        (ImageSpec(8, deep=True), RGB),
    ):
        with pytest.raises(ImageError, match="scale"):
            reading.prepare(reading.open(image))


def test_a_huge_image_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 0, 0, 0, 0)
    png = encode(RGB, "PNG")
    with pytest.raises(ImageError, match="limit of 250,000,000"):
        decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@given(
    st.sampled_from(["jpeg", "palette png", "bmp", "webp", "lzw tiff", "five bands"]),
    st.floats(0, 0.6),
)
def test_a_cut_file_is_an_image_error(form, kept):
    data = FORMS[form][0]()
    with pytest.raises(ImageError):
        decode(data[: int(kept * len(data))])


@given(
    st.integers(1, 150),
    st.integers(1, 150),
    st.integers(4, 50),
    st.booleans(),
    st.sampled_from(["uint8", "uint16"]),
)
def test_resize_commutes_with_turns_and_mirrors(height, width, size, disc, kind):
    image = np.random.default_rng(height).integers(0, np.iinfo(kind).max, (height, width, 2), kind)
    for change in (np.rot90, np.fliplr):
        np.testing.assert_array_equal(
            resize(change(image), size, disc), change(resize(image, size, disc))
        )


@given(st.integers(8, 200), st.integers(8, 200), st.integers(4, 64))
def test_resize_is_an_antialiased_bilinear_one(height, width, size):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), "uint8")
    theirs = np.asarray(Image.fromarray(image).resize((size, size), Image.BILINEAR), int)
    assert np.abs(resize(image, size) - theirs).max() <= 2


def test_full_field_keeps_the_corners():
    image = np.zeros((200, 301, 1), "uint8")
    image[-2:, -2:] = 255
    assert resize(image, 64)[-1, -1] > 0 and not resize(image, 64, disc=True).any()
