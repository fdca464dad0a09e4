"""timm's side of the benchmarks. It runs in its own environment, and prints one JSON result.

It gets what a careful user would give it: channels-last, bfloat16 where the processor has it, a
fused optimiser, and images decoded once, on all cores, and kept in memory.
"""

import csv
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

MODEL, SIZE, BATCH, EPOCHS = "resnet50.tv_in1k", 224, 16, 4
SMALL_MODEL = "mobilenetv3_large_100.ra_in1k"
MEAN = 255 * torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = 255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None]
PROCESSOR = Path("/proc/cpuinfo")
BFLOAT16 = PROCESSOR.exists() and "avx512_bf16" in PROCESSOR.read_text()


def load(paths: list[str], size: int = SIZE) -> torch.Tensor:
    def one(path: str) -> np.ndarray:
        return np.asarray(Image.open(path).convert("RGB").resize((size, size), Image.BILINEAR))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return torch.from_numpy(np.stack(list(pool.map(one, paths)))).permute(0, 3, 1, 2)


def read_split(file: str, split: str, size: int = SIZE) -> tuple[torch.Tensor, torch.Tensor, int]:
    with Path(file).open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    classes = sorted({row["label"] for row in rows})
    rows = [row for row in rows if row["split"] in split.split()]
    labels = torch.tensor([classes.index(row["label"]) for row in rows])
    return load([row["path"] for row in rows], size), labels, len(classes)


def create(name: str = MODEL, **options: object) -> torch.nn.Module:
    return timm.create_model(name, True, **options).to(memory_format=torch.channels_last)


def forward(model: Callable, images: torch.Tensor, bfloat16: bool = BFLOAT16) -> torch.Tensor:
    with torch.autocast("cpu", enabled=bfloat16):
        return model(((images - MEAN) / STD).contiguous(memory_format=torch.channels_last)).float()


@torch.inference_mode()
def outputs(model: Callable, images: torch.Tensor) -> torch.Tensor:
    return torch.cat([forward(model, batch) for batch in images.split(BATCH)])


def tune(
    model: torch.nn.Module, data: tuple, steps: int, rate: float, **loss_options: object
) -> None:
    """AdamW, one cycle, flips and quarter turns."""
    images, labels, _ = data
    optimiser = torch.optim.AdamW(model.train().parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    order = torch.cat(
        [torch.randperm(len(labels)) for _ in range(steps * BATCH // len(labels) + 1)]
    )
    for rows in order.split(BATCH)[:steps]:
        poses = torch.randint(8, (BATCH,)).tolist()
        batch = [
            (image.flip(-1) if pose >= 4 else image).rot90(pose, (1, 2))
            for image, pose in zip(images[rows], poses, strict=True)
        ]
        logits = forward(model, torch.stack(batch))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels[rows], **loss_options).backward()
        optimiser.step()
        schedule.step()
    model.eval()


def finetune(split_file: str, seed: str) -> dict:
    """ResNet-50 on the training and validation images."""
    torch.manual_seed(int(seed))
    _, labels, classes = data = read_split(split_file, "train validation")
    model = create(num_classes=classes)
    tune(model, data, EPOCHS * (len(labels) // BATCH), 2e-4, label_smoothing=0.1)
    images, labels, _ = read_split(split_file, "test")
    return {"labels": labels.tolist(), "probabilities": outputs(model, images).softmax(1).tolist()}


def small(split_file: str, seed: str, size: str, examples: str) -> dict:
    """MobileNetV3 on the training and validation images, tested with four quarter turns."""
    torch.manual_seed(int(seed))
    _, labels, classes = data = read_split(split_file, "train validation", int(size))
    model, weights = create(SMALL_MODEL, num_classes=classes), labels.bincount() ** -0.5
    torch.nn.init.normal_(model.classifier.weight, std=0.01)
    tune(model, data, int(examples) // BATCH, 1e-3, weight=weights, label_smoothing=0.05)
    images, labels, _ = read_split(split_file, "test", int(size))
    logits = torch.stack([outputs(model, images.rot90(k, (2, 3))) for k in range(4)]).mean(0)
    return {"labels": labels.tolist(), "probabilities": logits.softmax(1).tolist()}


def predict(folder: str, turns: str, table: str) -> dict:
    """Its speed does not depend on the head's values, so the head is left untrained."""
    model = create(SMALL_MODEL, num_classes=21).eval()
    paths = sorted(map(str, Path(folder).rglob("*.jpg")))

    def rows() -> Iterator[list]:
        for start in range(0, len(paths), 128):
            images = load(paths[start : start + 128], 192)
            logits = [outputs(model, images.rot90(k, (2, 3))) for k in range(int(turns))]
            for path, each in zip(
                paths[start:], torch.stack(logits).mean(0).softmax(1), strict=False
            ):
                yield [path, int(each.argmax()), *each.tolist()]

    with Path(table).open("w", newline="") as stream:
        csv.writer(stream).writerows(rows())
    return {}


def step() -> dict:
    """Training images a second, by precision."""
    rates = {}
    for name, bfloat16 in {"float32": False, "mixed_bfloat16": True}.items():
        model, images = create(num_classes=21).train(), torch.rand(BATCH, 3, SIZE, SIZE) * 255
        optimiser = torch.optim.AdamW(model.parameters(), fused=True)
        times = []
        for _ in range(5):
            start = time.perf_counter()
            optimiser.zero_grad()
            forward(model, images, bfloat16).logsumexp(1).mean().backward()
            optimiser.step()
            times.append(time.perf_counter() - start)
        rates[name] = BATCH / float(np.median(times[1:]))
    return rates


def download() -> dict:
    create()
    create(SMALL_MODEL)
    return {}


if __name__ == "__main__":
    jobs = (finetune, small, predict, step, download)
    print(json.dumps({job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])))
