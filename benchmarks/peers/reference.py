"""Writes tests/library/source_features.json: what each backbone's source framework computes.

    python reference.py PATH/TO/ViTAE-Transformer/Image-Classification

It runs in the peers' environment, with `transformers`, `pretrainedmodels` and `einops` added.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

TESTS = Path(__file__).parents[2] / "tests"
sys.path += [str(TESTS), sys.argv[1]]

from helpers import seeded_checkpoint  # noqa: E402
from pretrainedmodels.models.bninception import BNInception  # noqa: E402
from vitaev2.ViTAEv2 import ViTAEv2_S  # noqa: E402

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def image(size: int, caffe: bool = False) -> torch.Tensor:
    pixels = np.random.default_rng(0).uniform(0, 255, (1, size, size, 3)).astype("float32")
    pixels = pixels[..., ::-1] - (104, 117, 128) if caffe else (pixels / 255 - MEAN) / STD
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)


def record(size: int, channels_last: torch.Tensor, **more: object) -> dict:
    step = channels_last.numel() // 150 | 1
    values = [float(f"{value:.7g}") for value in channels_last.flatten()[::step].tolist()]
    return {"size": size, "step": step, "features": values, **more}


def made_up(model: torch.nn.Module) -> dict:
    tensors = model.eval().state_dict().items()
    shapes = {name: list(each.shape) for name, each in tensors if each.is_floating_point()}
    values = {name: torch.tensor(each) for name, each in seeded_checkpoint(shapes).items()}
    model.load_state_dict(values, strict=False)
    return shapes


def main() -> None:
    found = {}
    for name in (
        "resnet50.tv",
        "resnet18.a1",
        "vgg16.tv",
        "efficientnet_b0.ra",
        "mobilenetv3_large_100.ra",
    ):
        model = timm.create_model(f"{name}_in1k", pretrained=True).eval()
        found[name.split(".")[0]] = record(
            64, model.forward_features(image(64)).permute(0, 2, 3, 1)
        )
    for name, source, size, first in (
        ("dinov2_small", "facebook/dinov2-small", 70, 1),
        ("swin_tiny", "microsoft/swin-tiny-patch4-window7-224", 224, 0),
    ):
        model = transformers.AutoModel.from_pretrained(source).eval()
        found[name] = record(size, model(image(size)).last_hidden_state[:, first:])

    shapes = made_up(model := BNInception())
    maps = model.features(image(64, caffe=True)).permute(0, 2, 3, 1)
    found["inception_v2"] = record(64, maps, shapes=shapes)
    shapes, outputs = made_up(model := ViTAEv2_S(img_size=96)), []
    model.layers[-1].register_forward_hook(lambda *call: outputs.append(call[-1]))
    model(image(96))  # Its windows do not tile this size.
    tokens = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
    found["vitaev2_small"] = record(96, tokens, shapes=shapes)
    (TESTS / "library" / "source_features.json").write_text(
        json.dumps(found, separators=(",", ":"))
    )


if __name__ == "__main__":
    with torch.no_grad():
        main()
