import os

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores; more threads would only spin.
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "OMP_NUM_THREADS": "1"}
if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from recnn_pipelines import backend  # noqa: F401 (starts TensorFlow as the pipelines do)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RECNN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def pretrained():
    """Skips where the Hub cannot be reached, except in CI."""
    from keras_recnn.backbones import WeightsError, checkpoints

    try:
        checkpoints.read("hf://timm/efficientnet_b0.ra_in1k")
    except WeightsError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from helpers import write_shapes

    return write_shapes(tmp_path_factory.mktemp("shapes"), {"ring": 30, "cross": 40, "bar": 30})


@pytest.fixture(scope="session")
def run(tmp_path_factory, shapes, pretrained):
    """A run of the default recipe."""
    from recnn_pipelines import train

    return train(shapes, out=tmp_path_factory.mktemp("run"), image_size=96, epochs=2)


@pytest.fixture(scope="session")
def predictor(run):
    from recnn_pipelines import load_run

    return load_run(run)
