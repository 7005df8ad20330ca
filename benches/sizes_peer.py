#!/usr/bin/env python3
"""Serves the requests of the `sizes` benchmark's `minilm` with PyTorch, and prints lines of JSON.

The weights and the stream are the same on both sides, so `tokens` and `last_values` should agree.
"""

import argparse
import itertools
import json
import time
from dataclasses import dataclass

from peer_timing import captured, relative_error, setting
from peer_workloads import Function, Tensor, functional, torch

HEAD_WIDTH = 32
WEIGHT_REACH = 0.035
EPS = 1e-12
PASSES = 3
MAX_RELATIVE_ERROR = 0.01
WAYS = {
    "graphs": "a CUDA graph of plain calls for each power of two of sentences and tokens",
    "dynamic": "torch.compile with dynamic=True",
    "compiled-graphs": "those CUDA graphs, of that compiled code",
}


@dataclass
class Shape:
    layers: int
    heads: int
    words: int
    batch: range
    length: range
    requests: int


FULL = Shape(6, 12, 30522, range(1, 33), range(8, 257), 1000)
TINY = Shape(1, 2, 50, range(1, 3), range(8, 12), 6)


def bits(seed: int, at: Tensor) -> Tensor:
    """As in src/sizes/draw.rs."""

    def mix(x: Tensor) -> Tensor:
        return ((x ^ (x >> 16)) * 0x045D9F3B) & 0xFFFFFFFF

    mixed = mix(mix((mix(seed) + at) & 0xFFFFFFFF))
    return mixed ^ (mixed >> 16)


def request(shape: Shape, nth: int) -> tuple[Tensor, Tensor]:
    """Ids and lengths, on the host."""

    def number(values: range, at: Tensor) -> Tensor:
        return values.start + bits(1000 + nth, at) % len(values)

    batch, length = number(shape.batch, 0), number(shape.length, 1)
    others = [number(range(length // 2, length + 1), 1 + at) for at in range(1, batch)]
    ids = number(range(shape.words), 100 + torch.arange(batch * length))
    return ids.view(batch, length), torch.tensor([length, *others])


def encoder(shape: Shape, device: str) -> Function:
    width, seeds = shape.heads * HEAD_WIDTH, itertools.count(1)

    def constant(values: Tensor) -> Tensor:
        # torch.compile takes a parameter's sizes as fixed, even with dynamic=True.
        return torch.nn.Parameter(values.half(), requires_grad=False)

    def random(*sizes: int) -> Tensor:
        at = torch.arange(torch.Size(sizes).numel(), device=device).view(sizes)
        return constant(WEIGHT_REACH * (bits(next(seeds), at).double() / 2**31 - 1))

    def linear(outputs: int, inputs: int) -> Function:
        weight, bias = random(outputs, inputs), random(outputs)
        return lambda x: functional.linear(x, weight, bias)

    def norm() -> Function:
        gain, bias = constant(torch.ones(width, device=device)), random(width)
        return lambda x: functional.layer_norm(x, gain.shape, gain, bias, EPS)

    def layer() -> Function:
        merged, output, attention_norm = linear(3 * width, width), linear(width, width), norm()
        up, down, final_norm = linear(4 * width, width), linear(width, 4 * width), norm()

        def apply(x: Tensor, mask: Tensor) -> Tensor:
            # A literal, since dynamic=True would make a symbol of HEAD_WIDTH.
            q, k, v = merged(x).unflatten(2, (3, -1, 32)).permute(2, 0, 3, 1, 4).unbind()
            seen = functional.scaled_dot_product_attention(q, k, v, mask)
            x = attention_norm(output(seen.transpose(1, 2).flatten(2)) + x)
            return final_norm(down(functional.gelu(up(x))) + x)

        return apply

    words, positions, first_norm = random(shape.words, width), random(512, width), norm()
    layers = [layer() for _ in range(shape.layers)]

    def encode(ids: Tensor, lengths: Tensor) -> Tensor:
        is_text = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]
        x = first_norm(functional.embedding(ids, words) + positions[: ids.shape[1]])
        for apply in layers:
            x = apply(x, is_text[:, None, None])
        return functional.normalize(torch.where(is_text[..., None], x.float(), 0).sum(1))

    return encode


def unpadded(encode: Function, device: str) -> Function:
    def serve(*inputs: Tensor) -> Tensor:
        return encode(*(it.to(device, non_blocking=True) for it in inputs)).cpu()

    return serve


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def padded(encode: Function, shape: Shape, device: str) -> Function:
    is_cuda = device == "cuda"

    def bucket(batch: int, length: int) -> Function:
        # What pads a request is left from earlier ones, and changes none of its results.
        staged = [
            torch.ones(sizes, dtype=torch.int64, pin_memory=is_cuda)
            for sizes in ((batch, length), (batch,))
        ]
        inputs, result = [it.to(device, copy=True) for it in staged], [None]

        def run() -> None:
            result[0] = encode(*inputs)

        replay = captured(run) if is_cuda else run

        def serve(ids: Tensor, lengths: Tensor) -> Tensor:
            staged[0][: ids.shape[0], : ids.shape[1]] = ids
            staged[1][: ids.shape[0]] = lengths
            for target, source in zip(inputs, staged, strict=True):
                target.copy_(source, non_blocking=True)
            replay()
            embeddings: Tensor = result[0]
            return embeddings[: ids.shape[0]].cpu()

        return serve

    tops = ({power_of_two(size) for size in sizes} for sizes in (shape.batch, shape.length))
    buckets = {sizes: bucket(*sizes) for sizes in itertools.product(*tops)}
    return lambda ids, lengths: buckets[tuple(map(power_of_two, ids.shape))](ids, lengths)


def report(way: str, measure: str, **fields: object) -> None:
    print(json.dumps({"part": "minilm", "way": way, "measure": measure, **fields}), flush=True)


def main() -> None:
    ways = "; ".join(f"{name}: {meaning}" for name, meaning in WAYS.items())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"{ways} (default: all)")
    parser.add_argument("--smoke", action="store_true", help="run at tiny sizes on the CPU")
    arguments = parser.parse_args()
    for way in set(arguments.ways) - set(WAYS):
        parser.error(f"there is no way `{way}`; there are {', '.join(WAYS)}")
    if not (arguments.smoke or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU; --smoke needs none")
    shape, device = (TINY, "cpu") if arguments.smoke else (FULL, "cuda")
    torch.set_grad_enabled(False)
    # Waking other threads takes longer than the host's small copies do.
    torch.set_num_threads(1)
    # cuDNN's attention builds a plan for each new shape, which would fill the first pass.
    torch.backends.cuda.enable_cudnn_sdp(False)

    encode = encoder(shape, device)
    stream = [request(shape, nth) for nth in range(shape.requests)]
    expected = unpadded(encode, device)(*stream[-1])
    backend = "aot_eager" if arguments.smoke else "inductor"
    compiled = torch.compile(encode, dynamic=True, fullgraph=True, backend=backend)
    for way in arguments.ways or WAYS:
        began = time.perf_counter()
        if way == "dynamic":
            serve = unpadded(compiled, device)
            # A batch of one gets code of its own.
            for is_single in (False, True):
                serve(*next(it for it in stream if (len(it[1]) == 1) == is_single))
        else:
            serve = padded(encode if way == "graphs" else compiled, shape, device)
        seconds = time.perf_counter() - began
        report(way, "compile", seconds=seconds, device=setting(arguments.smoke))

        for nth in range(1, PASSES + 1):
            began = time.perf_counter()
            answers = [serve(*it) for it in stream]
            seconds = time.perf_counter() - began
            error = relative_error(answers[-1], expected)
            if not error <= MAX_RELATIVE_ERROR:
                parser.exit(1, f"sizes_peer: `{way}` differs from the plain calls by {error:.2g}\n")
            figures = {
                "pass": nth,
                "requests_per_s": len(stream) / seconds,
                "tokens": sum(ids.numel() for ids, _ in stream),
                "last_values": answers[-1][-1, -4:].tolist(),
            }
            report(way, "pass", **figures)


if __name__ == "__main__":
    main()
