"""The three exports give the Keras model's answers."""

import json
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from helpers import TINY, encode, probabilities, shape, smooth, with_orientation
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from recnn_pipelines import UserError, export, load_run, storage, train
from recnn_pipelines.data.preprocess import ImageSpec
from recnn_pipelines.errors import RunError
from recnn_pipelines.exports import graph_decode, saved_model
from recnn_pipelines.exports.graph_resize import prepare_array
from recnn_pipelines.exports.warmup import warmup_requests

RGB = smooth(0, 37, 52)
PALETTE = Image.fromarray(RGB).quantize(32)
BIG_ENDIAN_EXIF = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
LITTLE_ENDIAN_EXIF = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x08\0\0\0\0\0\0\0"
DECODED = [
    *(encode(RGB, form, exif=with_orientation(n)) for n in range(1, 9) for form in ("JPEG", "PNG")),
    *(encode(RGB, "JPEG", exif=exif) for exif in (BIG_ENDIAN_EXIF, LITTLE_ENDIAN_EXIF)),
    encode(RGB, "JPEG", progressive=True),
    encode(RGB[..., 0], "JPEG"),
    encode(Image.fromarray(RGB).convert("CMYK"), "JPEG"),
    encode(RGB, "BMP"),
    encode(RGB, "BMP") + bytes(2),
    encode(RGB, "JPEG", exif=BIG_ENDIAN_EXIF).replace(b"\xff\xe1", b"\0\0\xff\xff\xe1", 1),
    encode(RGB, "PNG", exif=b"Exif\0\0" + BIG_ENDIAN_EXIF),
    encode(smooth(2, 900, 800), "JPEG"),  # Of several blocks of rows.
    encode(PALETTE, "PNG"),
    encode(PALETTE, "PNG", transparency=3),
    encode(RGB[..., 0] > 99, "PNG"),
    encode(smooth(1, bands=4), "PNG"),
    encode(smooth(1, bands=2), "PNG"),
    encode(RGB, "PNG", transparency=tuple(RGB[5, 5].tolist())),
    encode(RGB[..., 0].astype("uint16") * 250, "PNG"),
    imagecodecs.png_encode(RGB.astype("uint16") * 250),
]
REFUSED = [
    *(encode(RGB, form) for form in ("TIFF", "WEBP", "GIF")),
    encode(PALETTE, "BMP"),
    encode(RGB[..., 0].astype("uint16"), "PNG"),
    encode(RGB, "JPEG")[:-200],
    encode(np.zeros((1, 200_000), "uint8"), "PNG"),
    encode(Image.new("1", (9000, 9000)), "PNG"),
    b"",
    b"text",
]


@pytest.mark.parametrize(
    "reading", [ImageSpec(24), ImageSpec(45, "disc", nodata=float(RGB[3, 3, 0]))]
)
def test_the_graph_reads_images_as_training_does(reading):
    prepare = tf.function(
        lambda data: graph_decode.prepare_encoded(data, reading).image, autograph=False
    )
    for number, data in enumerate(DECODED):
        expected = reading.prepare(reading.open(data))
        np.testing.assert_array_equal(prepare(tf.constant(data)), expected, f"image {number}")
    for data in REFUSED:
        with pytest.raises(tf.errors.InvalidArgumentError):
            prepare(tf.constant(data))


@pytest.mark.parametrize(
    ("reading", "fine", "wrong"),
    [
        (ImageSpec(16), (1, 1 / 8), (1 / 255, -1 / 100, 16)),
        (ImageSpec(16, deep=True, levels=(400, 12_000)), (16, 4), (1 / 255, 1, 257)),
    ],
)
def test_the_graph_refuses_arrays_on_another_scale(reading, fine, wrong):
    for gain in fine:
        image = np.rint(RGB * np.float32(gain))
        np.testing.assert_allclose(
            prepare_array(tf.constant(image), reading).image,
            reading.prepare(reading.open(image)),
            1e-6,
        )
    for gain in (*wrong, np.nan):
        image = RGB * np.float32(gain)
        assert not reading.takes(image)
        with pytest.raises(tf.errors.InvalidArgumentError, match="is refused"):
            prepare_array(tf.constant(image), reading)


@pytest.mark.parametrize(
    "reading",
    [
        ImageSpec(16, bands=(3, 2, 1)),
        ImageSpec(16, deep=True, levels=(2000, 190_000)),
        ImageSpec(16, channels=5, deep=True, levels=(0.01, 1.2)),
    ],
)
def test_the_graph_takes_its_own_warm_up_requests(reading):
    prepare = {"serving_arrays": prepare_array, "serving_default": graph_decode.prepare_encoded}
    for signature, _, batch in warmup_requests(reading):
        prepared = prepare[signature](tf.constant(batch[0]), reading).image
        assert prepared.shape == (16, 16, reading.channels)


@pytest.mark.download
@pytest.mark.skipif(sys.platform != "linux", reason="the library's name is Linux's")
def test_the_cpp_loader_gives_the_evaluations_probabilities(run):
    folder, saved = run.saved_model / "1", SavedModel()
    saved.ParseFromString((folder / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[0].signature_def["serving_default"]
    assert {"label", "confidence", "probabilities"} <= set(signature.outputs)
    rows = storage.read_csv(run.path / "predictions.csv")
    library = Path(tf.__file__).parent / "libtensorflow_cc.so.2"
    names = signature.inputs["image_bytes"].name, signature.outputs["probabilities"].name
    command = [sys.executable, Path(__file__).parent / "cpp_loader.py", library, folder, *names]
    done = subprocess.run(
        [*command, *(row["path"] for row in rows)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    expected = [float(row[name]) for row in rows for name in ("bar", "cross", "ring")]
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-4)


def awkward_images():
    """Odd and non-square; blank; and symmetric but for one pixel."""
    nearly = np.maximum(RGB[:37, :37], RGB[:37, :37][::-1, ::-1])
    nearly[0, 0, 0] ^= 64
    return [
        np.asarray(shape("cross", 999).resize((131, 77))),
        np.full((9, 20, 3), 77, "uint8"),
        nearly,
    ]


@pytest.mark.download
def test_versions_count_up_and_keep_the_invariance(run, tmp_path):
    assert [export(run, "savedmodel", tmp_path, views=n).path.name for n in (1, 3)] == ["1", "2"]
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["1", "2"]
    warmup = tf.data.TFRecordDataset(str(tmp_path / "2/assets.extra/tf_serving_warmup_requests"))
    assert len(list(warmup)) == 3
    serve = tf.saved_model.load(str(tmp_path / "2")).signatures["serving_default"]
    for image in awkward_images():
        turned = serve(tf.constant([encode(np.rot90(image, k), "PNG") for k in range(4)]))
        assert np.ptp(turned["probabilities"], axis=0).max() <= 1e-5


@pytest.fixture(scope="module")
def disc_run(shapes, tmp_path_factory):
    settings = TINY | {"field": "disc", "mirror": True, "views": 3, "ignore_orientation": True}
    return train(shapes, out=tmp_path_factory.mktemp("disc"), **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "which", [pytest.param("run", marks=[pytest.mark.download, pytest.mark.exhaustive]), "disc_run"]
)
def test_onnx_and_litert(which, request, tmp_path, shapes):
    from ai_edge_litert.interpreter import Interpreter

    run = request.getfixturevalue(which)
    keras_model = load_run(run)
    onnx = load_run(export(run, "onnx", tmp_path / "model.onnx").path)
    litert = Interpreter(
        str(export(run, "tflite", tmp_path / "model.tflite").path)
    ).get_signature_runner()
    for image in awkward_images():
        turned, expected = [np.rot90(image, k) for k in range(4)], keras_model.predict(image)
        arrays = [
            onnx.reading.prepare(onnx.reading.open(each)).astype("float32") for each in turned
        ]
        lite = [litert(images=array[None]) for array in arrays]
        for got in (
            probabilities(onnx.predict(turned)),
            np.vstack([o["probabilities"] for o in lite]),
        ):
            assert np.ptp(got, axis=0).max() <= 1e-5
            np.testing.assert_allclose(got[0], probabilities([expected])[0], atol=1e-4)
        assert lite[0]["label"][0].decode() == expected.label

    holed = np.where(np.arange(52)[:, None] < 20, np.nan, RGB)
    np.testing.assert_allclose(
        *(probabilities([m.predict(holed)]) for m in (onnx, keras_model)), atol=1e-4
    )
    unit = arrays[0][None] / 255
    whole = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for refusing in (lambda: whole.run(None, {"images": unit}), lambda: litert(images=unit)):
        with pytest.raises(Exception, match=r"another_scale|gather index out of bounds"):
            refusing()
    assert np.isnan(keras_model.engine.model(unit)).all()

    script = (
        "import sys; from recnn_pipelines.cli import main; status = main(sys.argv[1:]); "
        "assert not {'tensorflow', 'keras'} & sys.modules.keys(); sys.exit(status)"
    )
    arguments = ["predict", tmp_path / "model.onnx", shapes / "ring"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 31, done.stderr
    with pytest.raises(UserError, match="overwrites nothing"):
        export(run, "onnx", tmp_path / "model.onnx")


def test_an_export_that_differs_is_not_kept(disc_run, tmp_path, monkeypatch):
    def inverted(encoded, spec):
        prepared = graph_decode.prepare_encoded(encoded, spec)
        return prepared._replace(image=255 - prepared.image)

    monkeypatch.setattr(saved_model, "prepare_encoded", inverted)
    with pytest.raises(RunError, match="differs from the Keras model"):
        export(disc_run, "savedmodel", tmp_path)
    assert not [entry for entry in tmp_path.iterdir() if entry.is_dir()]
