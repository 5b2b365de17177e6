"""Decoding one sequence of Llama 3.2 1B's shape, with random weights, beside compiled PyTorch.

    python -m benchmarks.decoding [--divisor N] [--budget SECONDS] [--tuned-peer]

Each token feeds the next on the device, from the middle of a static cache on. The logits of every
contender are checked against PyTorch's in float32. The floor is the time to read the weights.
"""

import argparse
import functools
import itertools
import statistics
import time

import torch

import tilecl as tl
from benchmarks.libraries import pytorch_decoder
from examples.llm.decoder import Decoder, Shape
from tilecl import tuner

BYTES_PER_US = 3.02e6
GROUP = 128
#: Of the logits' norm.
TOLERANCE = 0.02
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Race:
    """`divisor` shrinks the layers, the heads, the vocabulary and the cache."""

    def __init__(self, divisor):
        key_heads, vocabulary = max(8 // divisor, 1), 128256 // divisor**2
        self.shape = Shape(max(16 // divisor, 2), 4 * key_heads, key_heads, 64, 500000.0)
        self.context, width, keys = 1024 // divisor, 256 * key_heads, 64 * key_heads
        self.start = self.context // 2
        matrices = {"self_attn.q": (width, width), "self_attn.o": (width, width)}
        matrices |= {"self_attn.k": (keys, width), "self_attn.v": (keys, width)}
        matrices |= {"mlp.gate": (4 * width, width), "mlp.up": (4 * width, width)}
        shapes = {f"{name}_proj": shape for name, shape in matrices.items()}
        shapes |= {"mlp.down_proj": (width, 4 * width)}
        shapes |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        layers = itertools.product(range(self.shape.layers), shapes)
        shapes = {f"layers.{n}.{name}": shapes[name] for n, name in layers}
        shapes |= {"embed_tokens": (vocabulary, width), "norm": (width,)}
        torch.manual_seed(0)
        self.weights = {
            f"model.{name}.weight": _host(
                _drawn(shape) * shape[1] ** -0.5 if shape[1:] else 1 + _drawn(shape) / 8
            )
            for name, shape in shapes.items()
        }
        self.caches = _drawn((self.shape.layers, 2, key_heads, self.context, 64))

    def ours(self, group):
        decoder = Decoder(self.shape, self.weights, self.context, group=group)
        for layer, cache in zip(decoder.layers, _host(self.caches), strict=True):
            layer.keys, layer.values = map(tl.tensor, cache)
        return decoder

    def theirs(self, ours, dtype):
        """A decoder with the same weights, as they are once unpacked."""

        def matrix(*linears):
            return torch.cat([_unpacked(*each.weights) for each in linears]).to(dtype)

        def plain(*tensors):
            return [_torch(each).to(dtype) for each in tensors]

        layers = [
            pytorch_decoder.Weights(
                *(matrix(n.qkv), matrix(n.output), matrix(n.gate, n.up), matrix(n.down)),
                *plain(*n.gains),
            )
            for n in ours.layers
        ]
        caches = [[each.to(dtype, copy=True) for each in pair] for pair in self.caches]
        (embedding, gain), head = plain(ours.embedding, ours.gain), matrix(ours.head)
        turns = _torch(ours.turns)
        return pytorch_decoder.Decoder(embedding, layers, gain, head, caches, turns, ours.shape.eps)

    def our_run(self, decoder):
        """A function that decodes so many tokens after a given one, and gives the last logits."""

        def run(token, start, count):
            token = tl.full(1, token, "int64")
            for position in range(start, start + count):
                token, logits = decoder.step(token, position)
            return _torch(logits).cpu()

        return run

    def their_run(self, decoder):
        def run(token, start, count):
            decoder.token.fill_(token)
            decoder.position.fill_(start)
            for _ in range(count):
                decoder.step()
            return decoder.logits.cpu()

        return run

    def logits(self, run):
        """After each of a few fixed tokens, of which the later ones see the earlier."""
        return torch.cat([run(7 * n + 1, self.start + n, 1).float() for n in range(3)])

    def microseconds(self, run, expected):
        """For each token, in the median round."""
        error = (self.logits(run) - expected).norm() / expected.norm()
        assert error <= TOLERANCE, f"the logits are off by {error:.2g}"
        count, times = self.context // 16, []
        for _ in range(5):
            began = time.perf_counter()
            run(1, self.start, count)
            times.append(time.perf_counter() - began)
        return statistics.median(times) / count * 1e6

    def tune(self, decoder, seconds):
        step = functools.partial(decoder.step, tl.full(1, 1, "int64"), self.start)
        with tl.capture() as workloads:
            step()
        tuner.tune(workloads, total=seconds, program=step)

    def results(self, peer=True, tuned_peer=False, budget=0):
        """Each contender's name, its microseconds for a token, and its floor."""
        for name, group in ("4-bit", GROUP), ("float16", None):
            ours = self.ours(group)
            expected = self.logits(self.their_run(self.theirs(ours, torch.float32)))
            linears = [(n.qkv, n.output, n.gate, n.up, n.down) for n in ours.layers]
            read = (t for each in itertools.chain([ours.head], *linears) for t in each.weights)
            floor = sum(t.size * t.dtype.itemsize for t in read) / BYTES_PER_US
            timed = functools.partial(self.microseconds, self.our_run(ours), expected)
            if budget:
                with tl.untuned():
                    untuned = timed()
                yield f"tilecl, {name}, untuned", untuned, floor
                self.tune(ours, budget)
            yield f"tilecl, {name}", timed(), floor
        if peer:
            theirs = self.theirs(ours, torch.float16)
            theirs.compile(tuned_peer)
            yield "PyTorch, float16", self.microseconds(self.their_run(theirs), expected), floor


def _drawn(shape):
    return torch.randn(shape, dtype=torch.float16, device=DEVICE)


def _host(tensor):
    return tensor.cpu().numpy()


def _torch(tensor):
    return torch.from_numpy(tensor.numpy()).to(DEVICE)


def _unpacked(codes, scales=None, zero_points=None):
    """[outputs, inputs], from a `Linear`'s weights."""
    if scales is None:
        return _torch(codes.T)
    codes, zeros = (
        torch.stack([each & 15, each >> 4], -1).flatten(-2).half()
        for each in map(_torch, (codes, zero_points))
    )
    return ((codes - zeros[:, : codes.shape[1], None]) * _torch(scales)[..., None]).flatten(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--divisor", type=int, default=1, choices=[1, 2, 4, 8], help="4 for a CPU")
    parser.add_argument(
        "--tuned-peer", action="store_true", help="PyTorch tunes its own matrix-vector products"
    )
    parser.add_argument("--budget", type=float, default=0, help="seconds of tuning for each")
    options = parser.parse_args()
    print("| Decoder | µs for a token | Share of an H100's floor |\n|---|--:|--:|")
    times, race = {}, Race(options.divisor)
    with torch.no_grad():
        for name, us, floor in race.results(tuned_peer=options.tuned_peer, budget=options.budget):
            print(f"| {name} | {us:,.0f} | {floor / us:.0%} |", flush=True)
            times[name] = us
    packed, plain, peer = (
        times["tilecl, 4-bit"],
        times["tilecl, float16"],
        times["PyTorch, float16"],
    )
    print(f"\nOver PyTorch's speed: {peer / plain:.2f} in float16, {peer / packed:.2f} in 4 bits.")


if __name__ == "__main__":
    main()
