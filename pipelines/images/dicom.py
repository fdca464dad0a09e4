"""DICOM images, by pydicom's rules for stored bits, lookup tables and padding."""

import io

import numpy as np

from ..errors import ImageError, import_extra
from .pixels import Decoded, check_size


def decode_dicom(data: bytes) -> Decoded:
    tools = import_extra("pydicom.pixels", "dicom", ImageError)
    file = import_extra("pydicom", "dicom", ImageError).dcmread(io.BytesIO(data))
    check_size(file.Rows, file.Columns, file.SamplesPerPixel)
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise ImageError(f"a DICOM series of {file.NumberOfFrames} frames; save one image a file")
    for element in [each for each in file.group_dataset(0x0028) if each.is_empty]:
        del file[element.tag]  # An empty value means the same as none.
    pixels, bits = file.pixel_array, file.get("BitsStored", 0)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return Decoded(tools.apply_color_lut(pixels, file), "DICOM")

    padding = np.zeros(pixels.shape, bool)
    if "PixelPaddingValue" in file and pixels.ndim == 2:
        ends = [file.PixelPaddingValue, file.get("PixelPaddingRangeLimit", file.PixelPaddingValue)]
        low, high = sorted(np.array(ends).astype(pixels.dtype))  # Some sign it the other way.
        padding = (pixels >= low) & (pixels <= high)
    if file.PhotometricInterpretation == "MONOCHROME1":  # Low values are white.
        pixels = (2**bits - 1) - pixels if pixels.dtype.kind == "u" else ~pixels
    rescales = (file.get("RescaleSlope", 1), file.get("RescaleIntercept", 0)) != (1, 0)
    if rescales or "ModalityLUTSequence" in file:
        file.RescaleSlope = file.get("RescaleSlope", 1)
        file.RescaleIntercept = file.get("RescaleIntercept", 0)
        pixels, bits = tools.apply_modality_lut(pixels, file), 0
    # Values with no unit mean only their share of the largest that the stored bits can hold.
    is_share = pixels.dtype.kind == "u" and 0 < bits < 8 * pixels.itemsize <= 16
    decoded = Decoded(np.atleast_3d(pixels), "DICOM", bits=bits if is_share else None)
    return decoded.without(np.atleast_3d(padding))
