#!/usr/bin/env python3
"""Prints tests/fixtures/edgeface_reference.json: timm's embeddings of a synthetic pattern.

It needs PyTorch and timm.
"""

import argparse
import json
from pathlib import Path

import timm
import torch

PRESETS = {
    "edgeface-base": ("edgeface_base.pt", "edgenext_base"),
    "edgeface-s": ("edgeface_s_gamma_05.pt", "edgenext_small"),
}


def compute_embedding(checkpoint: Path, architecture: str) -> list[float]:
    """Embeds the pattern of `tests/it/model/presets.rs`."""
    parameters = torch.load(checkpoint, map_location="cpu", weights_only=True)
    parameters = {name.removeprefix("model."): value for name, value in parameters.items()}
    for name in [name for name in parameters if name.endswith(".linear1.weight")]:
        layer = name.removesuffix(".linear1.weight")
        second_factor = parameters.pop(f"{layer}.linear2.weight")
        parameters[f"{layer}.weight"] = second_factor @ parameters.pop(name)
        parameters[f"{layer}.bias"] = parameters.pop(f"{layer}.linear2.bias")
    model = timm.create_model(architecture, num_classes=512).eval()
    model.load_state_dict(parameters)
    channel, y, x = torch.meshgrid(*map(torch.arange, (3, 112, 112)), indexing="ij")
    pattern = (x * x // 37 + y * (channel + 2) + x * y // 29) % 256
    return [round(value, 5) for value in model((pattern[None] - 127.5) / 127.5)[0].tolist()]


def main() -> None:
    """Prints the embedding of each preset as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the directory with a subdirectory per preset")
    args = parser.parse_args()
    embeddings = {
        preset: compute_embedding(args.models / preset / file_name, architecture)
        for preset, (file_name, architecture) in PRESETS.items()
    }
    print(json.dumps(embeddings))


if __name__ == "__main__":
    main()
