"""Times whole models under `torch.compile(backend="kernweave")`, Inductor and eager PyTorch.

    python benches/torch_models.py --models bert llama-decode --sides kernweave max-autotune

Each side of each model runs in a process of its own, with empty caches. It is checked against
eager mode in f32, and prints one line of JSON. The weights are seeded, so nothing is downloaded.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

import kernweave.torch

SIDES = ["kernweave", "eager", "reduce-overhead", "max-autotune"]


@dataclass
class Case:
    model: Any
    inputs: dict[str, Any]
    cached: int = 0
    """For decoding: the tokens that are in the KV cache."""

    def to(self, device: str, dtype: torch.dtype) -> "Case":
        def moved(x: torch.Tensor) -> torch.Tensor:
            return x.to(device, dtype if x.is_floating_point() else None)

        inputs = {name: moved(it) for name, it in self.inputs.items()}
        return Case(copy.deepcopy(self.model).to(device, dtype).eval(), inputs, self.cached)

    def runner(self, compile: Callable[[Any], Any]) -> Callable[[], torch.Tensor]:
        """A function that gives the same result in every call."""
        model = compile(self.model)
        if not self.cached:
            return lambda: _first(model(**self.inputs))
        tokens = self.inputs["input_ids"]
        cache = transformers.StaticCache(self.model.config, max_cache_len=2 * self.cached)
        positions = torch.arange(self.cached + 1, device=tokens.device)

        def placed(at: torch.Tensor) -> dict[str, Any]:
            # Some versions of transformers read `cache_position`. Later ones count in the cache.
            given = {"position_ids": at[None].clone(), "cache_position": at.clone()}
            return {"input_ids": tokens[:, at], "past_key_values": cache, **given}

        self.model(**placed(positions[:-1]), use_cache=True)
        step = placed(positions[-1:])
        lengths = [getattr(layer, "cumulative_length", None) for layer in cache.layers]
        counts = [it for it in lengths if isinstance(it, torch.Tensor)]
        starts = [it.clone() for it in counts]

        def decode() -> torch.Tensor:
            if counts:
                torch._foreach_copy_(counts, starts)
            return _first(model(**step, use_cache=True))

        return decode


def _first(output: Any) -> torch.Tensor:
    first: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
    return first


def _tokens(config: Any, batch: int, length: int) -> dict[str, Any]:
    return {"input_ids": torch.randint(config.vocab_size, (batch, length))}


def _built(model: str, config: str, **settings: Any) -> Any:
    return getattr(transformers, model)(getattr(transformers, config)(**settings))


_TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}


def bert(tiny: bool) -> Case:
    model = _built("BertModel", "BertConfig", **(_TINY | {"vocab_size": 96} if tiny else {}))
    return Case(model, _tokens(model.config, *((2, 8) if tiny else (8, 128))))


def gpt2(tiny: bool) -> Case:
    small = {
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "vocab_size": 96,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    model = _built("GPT2LMHeadModel", "GPT2Config", use_cache=False, **(small if tiny else {}))
    return Case(model, _tokens(model.config, *((2, 8) if tiny else (4, 512))))


def _images(tiny: bool) -> torch.Tensor:
    return torch.randn((2, 3, 32, 32) if tiny else (16, 3, 224, 224))


def vit(tiny: bool) -> Case:
    small = _TINY | {"image_size": 32, "patch_size": 8}
    model = _built(
        "ViTForImageClassification", "ViTConfig", num_labels=1000, **(small if tiny else {})
    )
    return Case(model, {"pixel_values": _images(tiny)})


def _convolutional(model: Any, tiny: bool) -> Case:
    """Channels-last, which every side runs best."""
    images = _images(tiny).contiguous(memory_format=torch.channels_last)
    return Case(model.to(memory_format=torch.channels_last), {"pixel_values": images})


def resnet50(tiny: bool) -> Case:
    small = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
    model = _built(
        "ResNetForImageClassification", "ResNetConfig", num_labels=1000, **(small if tiny else {})
    )
    # Without statistics of its own, the activations would grow with each block.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(_images(tiny)[:2])
    return _convolutional(model, tiny)


def convnext(tiny: bool) -> Case:
    small = {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]}
    # At its usual start, the layers' scale would hide every block's result.
    settings = {"num_labels": 1000, "layer_scale_init_value": 0.5, **(small if tiny else {})}
    return _convolutional(
        _built("ConvNextForImageClassification", "ConvNextConfig", **settings), tiny
    )


def whisper(tiny: bool) -> Case:
    width, layers, heads, positions = (32, 2, 4, 16) if tiny else (768, 12, 12, 1500)
    model = _built(
        "WhisperModel",
        "WhisperConfig",
        d_model=width,
        encoder_layers=layers,
        encoder_attention_heads=heads,
        encoder_ffn_dim=4 * width,
        max_source_positions=positions,
        decoder_layers=0,
    )
    return Case(model.encoder, {"input_features": torch.randn(1, 80, 2 * positions)})


def _llama(tiny: bool) -> Any:
    """The sizes of Llama 3.2 1B."""
    full = {
        "hidden_size": 2048,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "intermediate_size": 8192,
        "vocab_size": 128256,
    }
    settings = _TINY | {"num_key_value_heads": 2, "vocab_size": 96} if tiny else full
    return _built(
        "LlamaForCausalLM", "LlamaConfig", tie_word_embeddings=True, use_cache=False, **settings
    )


def llama_prompt(tiny: bool) -> Case:
    model = _llama(tiny)
    return Case(model, _tokens(model.config, 1, 8 if tiny else 512))


def llama_decode(tiny: bool) -> Case:
    model, cached = _llama(tiny), 8 if tiny else 512
    return Case(model, _tokens(model.config, 1, cached + 1), cached)


MODELS = {
    it.__name__.replace("_", "-"): it
    for it in (bert, gpt2, vit, resnet50, convnext, whisper, llama_prompt, llama_decode)
}


def error_of(result: torch.Tensor, exact: torch.Tensor) -> float:
    return float((result.double() - exact.double()).norm() / exact.double().norm())


def _milliseconds(run: Callable[[], object], device: str, seconds: float) -> float:
    """The median over batches of calls, each batch waited for."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) / calls

    batch(3)
    calls = max(1, round(seconds / 9 / batch(3)))
    return 1e3 * statistics.median(batch(calls) for _ in range(9))


def _compiler(side: str, options: dict[str, Any]) -> Callable[[Any], Any]:
    if side == "kernweave":
        return lambda model: torch.compile(model, backend="kernweave", options=options)
    return lambda model: model if side == "eager" else torch.compile(model, mode=side)


def measure(name: str, side: str, flags: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.device(flags.device):
        case = MODELS[name](flags.tiny).to(flags.device, getattr(torch, flags.dtype))
    with torch.no_grad():
        exact = case.to(flags.device, torch.float32).runner(lambda it: it)()
        eager_error = error_of(case.runner(lambda it: it)(), exact)
        run = case.runner(_compiler(side, flags.options))
        with kernweave.torch.report() as report:
            start = time.perf_counter()
            # Inductor records its CUDA graph in the second call.
            error = max(error_of(run(), exact) for _ in range(3))
            compile_seconds = time.perf_counter() - start
        result: dict[str, Any] = {
            "ms": round(_milliseconds(run, flags.device, flags.seconds), 4),
            "compile_s": round(compile_seconds, 1),
            "error": error,
            "eager_error": eager_error,
            "agrees": error <= max(2 * eager_error, 1e-4),
        }
    if side == "kernweave":
        result |= {"graphs": report.graphs, "fallbacks": sorted(set(map(str, report.fallbacks)))}
        if flags.explain:
            os.makedirs(flags.explain, exist_ok=True)
            with open(os.path.join(flags.explain, f"{name}.txt"), "w") as file:
                print(report, *report.explain(), sep="\n", file=file)
    return result


def _in_new_process(name: str, side: str, timeout: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as caches:
        names = [
            "KERNWEAVE_CACHE",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "CUDA_CACHE_PATH",
        ]
        environment = os.environ | {it: os.path.join(caches, it) for it in names}
        command = [sys.executable, *sys.argv, "--only", name, side]
        try:
            done = subprocess.run(
                command,
                env=environment,
                capture_output=True,
                text=True,
                check=False,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            return {"failure": f"it took over {timeout} s"}
    if done.returncode:
        return {"failure": f"exit status {done.returncode}: {done.stderr[-3000:]}"}
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--tiny", action="store_true", help="a few small layers, to try it out")
    parser.add_argument("--options", type=json.loads, default={}, help="the backend's, as JSON")
    parser.add_argument("--explain", metavar="FOLDER", help="write each model's plans there")
    parser.add_argument("--seconds", type=float, default=1, help="how long each side is timed")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each side")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.only:
        print(json.dumps(measure(flags.only[0], flags.only[1], flags)))
        return 0
    all_agree = True
    for name in flags.models:
        for side in flags.sides:
            result = _in_new_process(name, side, flags.timeout)
            all_agree &= result.get("agrees", False)
            print(json.dumps({"model": name, "side": side, **result}), flush=True)
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
