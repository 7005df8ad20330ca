"""The workloads of `kernweave bench --suite`, as a user of PyTorch would write them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

# Imported by name, so that checking types needs no PyTorch.
torch: Any = import_module("torch")
functional: Any = torch.nn.functional

Tensor: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]
Run: TypeAlias = Callable[[], Tensor]
# Leaves a function as it is, or compiles it.
Prepare: TypeAlias = Callable[[Function], Function]


@dataclass
class Workload:
    build: Callable[[Prepare], Run]
    # Faster ways to the same result that an expert would know. They need CUDA.
    by_hand: dict[str, Run] = field(default_factory=dict)
    # Whether torch.compile times its own matrix kernels against the libraries'.
    autotunes: bool = True


@dataclass
class Data:
    """Makes inputs. For a smoke test they are tiny, and on the CPU."""

    is_tiny: bool

    @property
    def device(self) -> str:
        return "cpu" if self.is_tiny else "cuda"

    def sizes(self, *sizes: int) -> list[int]:
        return [max(size // 64, 2) if self.is_tiny else size for size in sizes]

    def normal(self, dtype: object, *shape: int, scale: float = 1.0) -> Tensor:
        drawn_as = dtype if dtype in (torch.float64, torch.complex64) else torch.float32
        return (scale * torch.randn(shape, dtype=drawn_as, device=self.device)).to(dtype)

    def bf16(self, *shape: int, scale: float = 1.0) -> Tensor:
        return self.normal(torch.bfloat16, *shape, scale=scale)

    def f16(self, *shape: int, scale: float = 1.0) -> Tensor:
        return self.normal(torch.float16, *shape, scale=scale)

    def f32(self, *shape: int) -> Tensor:
        return self.normal(torch.float32, *shape)

    def weights(self, dtype: object, *shape: int) -> Tensor:
        """Scaled so that a layer keeps the variance of its input."""
        return self.normal(dtype, *shape, scale=math.prod(shape[1:]) ** -0.5)

    def eye(self, side: int) -> Tensor:
        return torch.eye(side, device=self.device)

    def integers(self, dtype: object, values: range, *shape: int) -> Tensor:
        return torch.randint(values.start, values.stop, shape, device=self.device).to(dtype)

    def scales(self, dtype: object, *shape: int) -> Tensor:
        """As those of quantised weights."""
        return (0.01 + 0.01 * torch.rand(shape, device=self.device)).to(dtype)


def whole(function: Function, *operands: object) -> Callable[[Prepare], Run]:
    """For a workload that is compiled in one piece."""
    return lambda prepare: partial(prepare(function), *operands)


def gemm_gelu(data: Data) -> Workload:
    rows, columns, depth = data.sizes(8192, 3072, 768)
    x, weight = data.bf16(rows, depth), data.bf16(columns, depth, scale=0.03)
    bias = data.bf16(columns)

    def layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(functional.linear(x, weight, bias), approximate="tanh")

    epilogue = partial(torch._addmm_activation, bias, x, weight.T, use_gelu=True)
    return Workload(whole(layer, x, weight, bias), {"cuBLASLt epilogue": epilogue})


def gemm_custom(data: Data) -> Workload:
    rows, columns, depth = data.sizes(8192, 4096, 1024)
    x, weight = data.bf16(rows, depth), data.bf16(columns, depth, scale=0.03)
    bias, gain, residual = data.bf16(columns), data.bf16(columns), data.bf16(rows, columns)

    def layer(x: Tensor, residual: Tensor) -> Tensor:
        return residual + gain * functional.silu(functional.linear(x, weight, bias))

    return Workload(whole(layer, x, residual))


def swiglu(data: Data) -> Workload:
    tokens, width, hidden = data.sizes(4096, 1024, 4096)
    gate, up = (data.bf16(hidden, width, scale=0.03) for _ in range(2))
    gain, down = data.bf16(width), data.bf16(width, hidden, scale=0.015)

    def block(x: Tensor) -> Tensor:
        normed = functional.rms_norm(x, gain.shape, gain, 1e-5)
        return x + (functional.silu(normed @ gate.T) * (normed @ up.T)) @ down.T

    return Workload(whole(block, data.bf16(tokens, width)))


def softmax(data: Data) -> Workload:
    return Workload(whole(lambda x: (0.125 * x).softmax(1), data.bf16(*data.sizes(32768, 4096))))


def wide_dag(data: Data) -> Workload:
    shape = data.sizes(256, 256)
    x = data.bf16(*shape)
    branches = [[data.bf16(*shape, scale=0.06) for _ in range(4)] for _ in range(16)]

    def through(x: Tensor, weights: list[Tensor]) -> Tensor:
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    def in_turn(x: Tensor) -> Tensor:
        return torch.stack([through(x, weights) for weights in branches]).sum(0)

    streams = [] if data.is_tiny else [torch.cuda.Stream() for _ in branches]

    def side_by_side() -> Tensor:
        caller, results = torch.cuda.current_stream(), []
        for weights, stream in zip(branches, streams, strict=True):
            stream.wait_stream(caller)
            with torch.cuda.stream(stream):
                results.append(through(x, weights))
        for stream in streams:
            caller.wait_stream(stream)
        return torch.stack(results).sum(0)

    return Workload(whole(in_turn, x), {"streams by hand": side_by_side})


def fft_filter(data: Data) -> Workload:
    signals, samples = data.sizes(8192, 4096)
    window = data.normal(torch.float32, samples)
    response = data.normal(torch.complex64, samples // 2 + 1)

    def filtered(x: Tensor) -> Tensor:
        return torch.fft.irfft(response * torch.fft.rfft(window * x)).abs()

    return Workload(whole(filtered, data.normal(torch.float32, signals, samples)), autotunes=False)


def laplacian(side: int) -> Tensor:
    """The five-point stencil on a square grid, as CSR with 32-bit indices."""
    points = torch.arange(side * side)[:, None]
    y = points // side + torch.tensor([-1, 0, 0, 0, 1])
    x = points % side + torch.tensor([0, -1, 0, 1, 0])
    inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
    starts = functional.pad(inside.sum(1).cumsum(0), (1, 0))
    values = torch.tensor([-1, -1, 4, -1, -1], dtype=torch.float64).expand_as(inside)[inside]
    columns = (y * side + x)[inside]
    return torch.sparse_csr_tensor(starts.int(), columns.int(), values, check_invariants=True)


def cg(data: Data) -> Workload:
    # On a smaller grid the residual would reach zero, and the next step divide by it.
    side = 32 if data.is_tiny else 512
    matrix, b = laplacian(side).to(data.device), data.normal(torch.float64, side * side)

    # torch.compile takes no sparse tensors, so the product stays outside.
    def step(product: Tensor, x: Tensor, r: Tensor, p: Tensor, squares: Tensor) -> list[Tensor]:
        length = squares / (p * product).sum()
        r = r - length * product
        next_squares = (r * r).sum()
        return [x + length * p, r, r + next_squares / squares * p, next_squares]

    def solve(step: Function) -> Tensor:
        # Equal arguments would be compiled apart from distinct ones.
        state = [torch.zeros_like(b), b.clone(), b.clone(), b @ b]
        for _ in range(100):
            state = step(matrix.mv(state[2]), *state)
        return state[0]

    return Workload(lambda prepare: partial(solve, prepare(step)), autotunes=False)


def conv_block(data: Data) -> Workload:
    torch.backends.cudnn.benchmark = True
    images, side, channels = data.sizes(64, 56, 64)
    x = data.f16(images, side, side, channels).permute(0, 3, 1, 2)
    first, second = (
        (data.f16(channels, 3, 3, channels, scale=0.04).permute(0, 3, 1, 2), data.f16(channels))
        for _ in range(2)
    )

    def block(x: Tensor) -> Tensor:
        hidden = functional.conv2d(x, *first, padding=1).relu()
        return (functional.conv2d(hidden, *second, padding=1) + x).relu()

    def fused() -> Tensor:
        geometry = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}
        hidden = torch.cudnn_convolution_relu(x, *first, **geometry)
        return torch.cudnn_convolution_add_relu(hidden, second[0], x, 1.0, second[1], **geometry)

    return Workload(whole(block, x), {"cuDNN fused": fused}, autotunes=False)


def minilm(data: Data) -> Workload:
    sentences, tokens, depth, heads, hidden, vocabulary = data.sizes(32, 128, 6, 12, 1536, 30522)
    width = 32 * heads
    words, positions, segments = (data.f16(n, width, scale=0.02) for n in (vocabulary, 512, 2))

    def linear(outputs: int, inputs: int) -> Function:
        weight, bias = data.f16(outputs, inputs, scale=0.02), data.f16(outputs, scale=0.02)
        return lambda x: functional.linear(x, weight, bias)

    def norm() -> Function:
        gain, bias = data.f16(width), data.f16(width, scale=0.02)
        return lambda x: functional.layer_norm(x, gain.shape, gain, bias, 1e-12)

    def layer() -> Function:
        *projections, output = (linear(width, width) for _ in range(4))
        up, down, norms = linear(hidden, width), linear(width, hidden), (norm(), norm())

        def apply(x: Tensor) -> Tensor:
            by_head = [part(x).unflatten(2, (heads, -1)).transpose(1, 2) for part in projections]
            seen = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
            x = norms[0](output(seen) + x)
            return norms[1](down(functional.gelu(up(x))) + x)

        return apply

    stages = [norm(), *(layer() for _ in range(depth))]

    def encode(ids: Tensor) -> Tensor:
        x = functional.embedding(ids, words) + segments[0] + positions[:tokens]
        for stage in stages:
            x = stage(x)
        return functional.normalize(x.mean(1))

    ids = torch.randint(vocabulary, (sentences, tokens), device=data.device)
    return Workload(whole(encode, ids))


def decode(data: Data) -> Workload:
    """The position is fixed at the cache's last, which spares PyTorch a mask."""
    depth, hidden, cached, vocabulary = data.sizes(30, 1536, 256, 49152)
    heads, key_heads, head_width = 9, 3, 64
    width, half = heads * head_width, head_width // 2
    matrix = partial(data.bf16, scale=0.02)
    layers = [
        {
            "attention_gain": data.bf16(width),
            "qkv": matrix((heads + 2 * key_heads) * head_width, width),
            "keys": data.bf16(1, key_heads, cached, head_width),
            "values": data.bf16(1, key_heads, cached, head_width),
            "output": matrix(width, width),
            "hidden_gain": data.bf16(width),
            "gate_up": matrix(2 * hidden, width),
            "down": matrix(width, hidden),
        }
        for _ in range(depth)
    ]
    first, final_gain, head = data.bf16(1, width), data.bf16(width), matrix(vocabulary, width)
    angles = ((cached - 1) * 1e5 ** -(torch.arange(half, device=data.device) / half)).repeat(2)
    cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def project(x: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, gain.shape, gain, 1e-5) @ weight.T

    def rotated(x: Tensor) -> Tensor:
        low, high = x.chunk(2, 3)
        return x * cos + torch.cat([-high, low], 3) * sin

    def layer(x: Tensor, own: dict[str, Tensor]) -> Tensor:
        by_head = project(x, own["attention_gain"], own["qkv"]).view(1, -1, 1, head_width)
        q, k, v = by_head.split([heads, key_heads, key_heads], 1)
        own["keys"][:, :, -1:] = rotated(k)
        own["values"][:, :, -1:] = v
        seen = functional.scaled_dot_product_attention(
            rotated(q), own["keys"], own["values"], enable_gqa=True
        )
        x = x + seen.flatten(1) @ own["output"].T
        gate, up = project(x, own["hidden_gain"], own["gate_up"]).chunk(2, 1)
        return x + (functional.silu(gate) * up) @ own["down"].T

    def choose(x: Tensor) -> tuple[Tensor, Tensor]:
        logits = project(x, final_gain, head)
        return logits, logits.argmax(1)

    def token(layer: Function, choose: Function) -> Tensor:
        x = first
        for own in layers:
            x = layer(x, own)
        return choose(x)[0]

    # One layer is compiled for all thirty, as is usual for a deep model.
    return Workload(lambda prepare: partial(token, prepare(layer), prepare(choose)))


WORKLOADS = {
    make.__name__: make
    for make in (gemm_gelu, gemm_custom, swiglu, softmax, wide_dag)
    + (fft_filter, cg, conv_block, minilm, decode)
}
