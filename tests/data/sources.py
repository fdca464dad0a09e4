"""Made-up files for the tests of sources, which read no pixels."""

from recnn_pipelines.data.sources import read_source
from recnn_pipelines.settings import DataSettings


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")


def read(root, dataset=None, **options):
    return read_source(DataSettings(dataset=dataset or root, data_dir=root, **options))
