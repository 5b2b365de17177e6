"""What is raced on each kind of device, and against whom."""

from dataclasses import dataclass
from pathlib import Path

NETWORKS = ("ResNet-50", "MobileNetV2", "EfficientNet-B0", "ConvNeXt-T", "ViT-S", "BERT-6")
#: These count in no mean.
OTHERS = ("RegNetY-1.6GF", "Mixer-S")
#: Nor do these. Measure them last, and do not develop on them.
HELD_OUT = ("Res2Net-50", "PVTv2-B1")


@dataclass(frozen=True)
class Race:
    network: str
    dtype: str
    batch: int
    peer: str
    #: A `.tflite` file that stands for the network, where it is not one of ours.
    file: Path | None = None

    @property
    def name(self) -> str:
        return f"{self.network}/{self.dtype}/{self.batch}"


def races(gpu: bool) -> list[Race]:
    networks = (*NETWORKS, *OTHERS, *HELD_OUT)
    if gpu:
        kinds = ("float16", 64), ("float16", 1), ("float32", 64)
        return [Race(name, *kind, "torch.compile") for kind in kinds for name in networks]
    floats = [Race(name, "float32", 1, "ONNX Runtime") for name in networks]
    return [*floats, Race("MobileNetV2", "int8", 1, "LiteRT")]


def race_of(file: Path) -> Race:
    return Race(file.stem, "int8", 1, "LiteRT", file)
