"""Files in, files out: training, evaluation, prediction and export for keras-recnn.

Installed as `recnn_pipelines`. Its names are those of `__init__.pyi`. They load on first use, so
that importing the package, as the command line does, costs neither NumPy nor TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
