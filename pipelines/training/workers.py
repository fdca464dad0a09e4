"""The devices that a run trains on: one machine's, or those of all the machines in `TF_CONFIG`."""

import os
import shutil

from ..backend import tf
from ..errors import UserError
from ..parallel import cores, worker_index


class Workers:
    """Only several workers open a port. For them, this must be made before any other operation.

    Attributes:
        index, count: this worker's number, where the chief's is 0, and how many there are.
        devices: the names of this worker's replicas.
    """

    def __init__(self) -> None:
        if tf.config.list_physical_devices("GPU"):
            tf.config.experimental.enable_op_determinism()
        if (index := worker_index()) is None:
            local = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
            self.devices = tuple(device.name for device in local)
            # A mirrored input has a tuning thread, which can take a minute to end after `fit`.
            self.strategy = (
                tf.distribute.MirroredStrategy(self.devices)
                if len(local) > 1
                else tf.distribute.get_strategy()
            )
        else:
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
            self.devices = self.strategy.extended.worker_devices
        self.replicas: int = self.strategy.num_replicas_in_sync
        self.index = index or 0
        self.count = self.replicas // len(self.devices)
        self.is_chief = not index

    def describe(self) -> str:
        """The devices, and what to do about a GPU that goes unused."""
        if gpus := tf.config.list_physical_devices("GPU"):
            details = map(tf.config.experimental.get_device_details, gpus)
            return f"Device: {', '.join(each.get('device_name', 'GPU') for each in details)}."
        line = f"Device: CPU, {cores()} core{'s' * (cores() > 1)}."
        if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            line += (
                " This machine has NVIDIA's driver, but TensorFlow can use no GPU. On Linux or "
                "WSL2, run `pip install '.[gpu]'` in a clone of keras-recnn; "
                "TF_CPP_MIN_LOG_LEVEL=0 shows what is missing."
            )
        return line

    def gather(self, number: int = 0) -> set[int]:
        """Waits for all the workers, and returns their numbers, which must be below 2**31."""
        if self.count == 1:
            return {number}
        own = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([int(number)])
        )
        return set(self.strategy.gather(own, 0).numpy().tolist())

    def require_same(self, number: int, message: str) -> None:
        if len(self.gather(number)) > 1:
            raise UserError(message)
