"""Classifies a picture with a trained ResNet-18, which runs whole on an OpenCL device.

    pip install ".[onnx]" torch==2.13.0 onnxscript safetensors huggingface_hub pillow
    python examples/models/classify.py PICTURE

The weights are timm/resnet18.a1_in1k (Apache-2.0), from Ross Wightman's PyTorch Image Models.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from classifiers import ResNet18, to_onnx
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file

from tilecl import ops
from tilecl.interop import onnx_backend

# How the network's training pictures were scaled.
MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])


def trained_resnet18():
    network = ResNet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network.eval()


def class_names():
    """ImageNet's classes, by number. timm's files have none, so another model's config serves."""
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    return {
        int(number): name for number, name in json.loads(config.read_bytes())["id2label"].items()
    }


def read_picture(path):
    """The middle of a picture, as a batch of one."""
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    picture = ImageOps.fit(picture, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    return ((np.asarray(picture, "float32") / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("picture", type=Path)
    try:
        image = read_picture(parser.parse_args().picture)
    except OSError as error:
        parser.error(str(error))

    model = onnx_backend.prepare(to_onnx(trained_resnet18()))
    model.run([image])  # The first run builds the kernels and uploads the weights.
    start = time.perf_counter()
    [logits] = model.run([image])
    seconds = time.perf_counter() - start

    chances, names = ops.softmax(logits[0]), class_names()
    for number in np.argsort(-chances)[:5]:
        print(f"{chances[number]:6.1%}  {names[number]}")
    print(f"One picture took {seconds * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
