"""ResNet-18 and MobileNetV2, whole and with random weights, in `onnx_backend` and in PyTorch.

    python -m benchmarks.networks [--budget SECONDS] [--batch N ...] [--network NAME ...]

Inputs and outputs stay on the device. A time is the median of five rounds by the host's clock,
each of queued runs and one wait. PyTorch is eager, with `cudnn.benchmark`, in the faster of its
two layouts. On a GPU it is timed in true float32, as tilecl computes, and also with TF32.
"""

import argparse
import copy
import statistics
import time

import numpy as np
import torch

import tilecl as tl
from examples.models import classifiers
from tilecl import tuner
from tilecl.interop import onnx_backend

NETWORKS = {"ResNet-18": classifiers.ResNet18, "MobileNetV2": classifiers.MobileNetV2}
ROUND_SECONDS = 0.05
#: The most that a logit may differ from PyTorch's, as a share of the largest.
TOLERANCE = 1e-4


def milliseconds(run, wait):
    def one_round(runs):
        start = time.perf_counter()
        for _ in range(runs):
            run()
        wait()
        return (time.perf_counter() - start) / runs

    one_round(2)
    runs = max(1, round(ROUND_SECONDS / one_round(1)))
    return 1e3 * statistics.median(one_round(runs) for _ in range(5))


@torch.inference_mode()
def time_pytorch(network, images, tf32):
    """Its best time, and its logits."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    device = "cuda" if torch.cuda.is_available() else "cpu"
    wait = torch.get_device_module(device).synchronize
    times = []
    for layout in torch.contiguous_format, torch.channels_last:
        placed = copy.deepcopy(network).to(device, memory_format=layout)
        x = torch.from_numpy(images).to(device, memory_format=layout)
        times.append(milliseconds(lambda placed=placed, x=x: placed(x), wait))
    return min(times), placed(x).cpu().numpy()


def tune(model, x, budget):
    """Shares `budget` seconds among the layers, by the time that each takes now."""
    with tl.capture() as workloads:
        model.run([x])
    times = np.array([result.time_us or 0.0 for result in tuner.bench(workloads)])
    shares = 0.25 / len(times) + 0.75 * times / times.sum()
    tuner.tune(workloads, budget=(budget * shares).tolist())


def measure(name, batches, budget):
    network = classifiers.with_random_weights(NETWORKS[name])
    model = onnx_backend.prepare(classifiers.to_onnx(network))
    for batch in batches:
        images = np.random.default_rng(0).standard_normal((batch, *classifiers.IMAGE), "float32")
        x = tl.tensor(images)
        if budget:
            tune(model, x, budget)
        ours = milliseconds(lambda x=x: model.run([x]), tl.synchronize)
        theirs, expected = time_pytorch(network, images, tf32=False)
        tf32 = f"{time_pytorch(network, images, True)[0]:.2f}" if torch.cuda.is_available() else "-"
        error = np.abs(model.run([images])[0] - expected).max() / np.abs(expected).max()
        cells = [name, batch, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", tf32]
        print("|", " | ".join(map(str, cells)), f"| {error:.1e} |", flush=True)
        if not error <= TOLERANCE:
            raise SystemExit(f"{name}'s logits differ from PyTorch's by more than {TOLERANCE}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--network", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 64])
    parser.add_argument(
        "--budget", type=float, default=0, help="seconds of tuning for each network and batch"
    )
    options = parser.parse_args()
    peer = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    print(f"tilecl on {tl.tensor([0.0]).device.name}; PyTorch {torch.__version__} on {peer}\n")
    print("| Network | Batch | tilecl, ms | PyTorch, ms | Speed-up | With TF32, ms | Error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.network:
        measure(name, options.batch, options.budget)


if __name__ == "__main__":
    main()
