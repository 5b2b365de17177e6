"""The networks in PyTorch, with random weights, and their export to ONNX."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.networks.races import Race

_TIMM_NAMES = {
    "ResNet-50": "resnet50",
    "MobileNetV2": "mobilenetv2_100",
    "EfficientNet-B0": "efficientnet_b0",
    "ConvNeXt-T": "convnext_tiny",
    "ViT-S": "vit_small_patch16_224",
    "RegNetY-1.6GF": "regnety_016",
    "Mixer-S": "mixer_s16_224",
    "Res2Net-50": "res2net50_26w_4s",
    "PVTv2-B1": "pvt_v2_b1",
}
_IMAGE, _TOKENS, _WORDS = (3, 224, 224), 128, 30522


class Bert(nn.Module):
    def __init__(self) -> None:
        import transformers  # slow to import, as timm is

        super().__init__()
        config = transformers.BertConfig(
            vocab_size=_WORDS,
            hidden_size=384,
            num_hidden_layers=6,
            num_attention_heads=12,
            intermediate_size=1536,
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens).last_hidden_state


def network(race: Race) -> nn.Module:
    """In float32, with values that the race's type holds. It is the same in every process."""
    torch.manual_seed(0)
    if race.network == "BERT-6":
        made = Bert()
    else:
        import timm

        made = timm.create_model(_TIMM_NAMES[race.network])
        _calibrate(made)
    return made.eval().requires_grad_(False).to(getattr(torch, race.dtype)).float()


def example(race: Race) -> np.ndarray:
    rng = np.random.default_rng(0)
    if race.network == "BERT-6":
        return rng.integers(0, _WORDS, (race.batch, _TOKENS))
    return rng.standard_normal((race.batch, *_IMAGE), "float32").astype(race.dtype)


def export(race: Race, path: Path) -> None:
    typed, x = network(race).to(getattr(torch, race.dtype)), torch.from_numpy(example(race))
    torch.onnx.export(typed, (x,), path, input_names=["x"], external_data=False, verbose=False)


@torch.no_grad()
def expected(race: Race) -> np.ndarray:
    """The first example's result, in float32 on the CPU."""
    x = torch.from_numpy(example(race)[:1])
    return network(race)(x.float() if x.is_floating_point() else x).numpy()


@torch.no_grad()
def _calibrate(made: nn.Module) -> None:
    """Lets every layer count in the result, so that the check sees a fault in any."""
    for name, parameter in made.named_parameters():
        if parameter.abs().max() < 1e-5:  # a bias, or the gain of a branch that starts switched off
            parameter.normal_(0, 0.02 if parameter.ndim > 1 or name.endswith("bias") else 0.2)
    norms = [module for module in made.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        # A bias above zero keeps a random network from magnifying rounding errors.
        norm.momentum = 1.0
        norm.bias.add_(norm.weight.abs())
    if norms:
        made.train()(torch.randn(2, *_IMAGE))
