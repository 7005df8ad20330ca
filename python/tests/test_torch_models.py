"""Unchanged models under torch.compile, at tiny sizes and with seeded weights."""

import copy
import runpy
from pathlib import Path

import pytest
from conftest import optional

NAMES = ["bert", "gpt2", "vit", "resnet50", "convnext", "whisper", "llama-prompt", "llama-decode"]


@pytest.fixture
def report(torch):
    import kernweave.torch

    torch._dynamo.reset()
    with (
        kernweave.torch.report() as opened,
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        yield opened


@pytest.fixture
def models(torch):
    """The name `benchmark` is taken: pytest-benchmark stops a run that redefines it."""
    optional("transformers")
    return runpy.run_path(str(Path(__file__).parents[2] / "benches/torch_models.py"))


def compiled(torch, model):
    return torch.compile(model, backend="kernweave", fullgraph=True)


@pytest.mark.parametrize(
    ("name", "is_usual"), [*((it, True) for it in NAMES), ("llama-decode", False)]
)
def test_a_model_agrees_with_eager_mode_and_needs_no_fallback(
    torch, torch_device, models, report, name, is_usual
):
    """The usual type is f32 on the CPU, and bf16 on a GPU."""
    dtype = torch.float32 if (torch_device == "cpu") == is_usual else torch.bfloat16
    case = models["MODELS"][name](tiny=True).to(torch_device, dtype)
    with torch.no_grad():
        exact = case.to(torch_device, torch.float32).runner(lambda it: it)()
        results = [case.runner(it)() for it in (lambda it: compiled(torch, it), lambda it: it)]
    error, eager_error = (models["error_of"](it, exact) for it in results)
    assert error <= max(2 * eager_error, 1e-5)
    assert report.graphs == 1 and not report.fallbacks


def test_a_model_of_timms_agrees_with_eager_mode(torch, torch_device, report):
    small = {"depths": (1, 1, 1, 1), "ls_init_value": 0.5, "num_classes": 10}
    model = optional("timm").create_model("convnext_atto", **small).to(torch_device).eval()
    x = torch.randn(2, 3, 32, 32, device=torch_device)
    with torch.no_grad():
        torch.testing.assert_close(compiled(torch, model)(x), model(x))
    assert not report.fallbacks


@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_a_llama_generates_the_same_tokens_from_a_padded_batch(
    torch, torch_device, models, report, cache
):
    model = models["MODELS"]["llama-prompt"](tiny=True).to(torch_device, torch.float32).model
    tokens = torch.randint(3, 96, (2, 5), device=torch_device)
    seen = torch.ones_like(tokens)
    seen[1, :2] = 0

    def generate():
        settings = {"use_cache": True, "cache_implementation": cache, "disable_compile": True}
        outputs = {"output_logits": True, "return_dict_in_generate": True}
        result = model.generate(
            tokens, attention_mask=seen, max_new_tokens=3, **settings, **outputs
        )
        return result.sequences, result.logits

    expected = generate()
    model.forward = torch.compile(model.forward, backend="kernweave")
    torch.testing.assert_close(generate(), expected)
    assert report.graphs and not report.fallbacks


def losses(torch, model, forward, batches):
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for batch in batches:
        optimiser.zero_grad()
        loss = forward(batch, labels=batch).loss
        loss.backward()
        optimiser.step()
        yield loss.item()


def test_twenty_training_steps_follow_the_loss_of_eager_mode(torch, torch_device, models, report):
    model = models["MODELS"]["llama-prompt"](tiny=True).to(torch_device, torch.float32).model
    twin = copy.deepcopy(model.train())
    starts = torch.randint(16, (20, 4, 1), device=torch_device)
    batches = starts + torch.arange(16, device=torch_device)
    expected = list(losses(torch, twin, twin, batches))
    found = list(losses(torch, model, compiled(torch, model), batches))
    assert found == pytest.approx(expected, rel=1e-4) and found[-1] < 0.7 * found[0]
    assert report.graphs == 2 and "aten.mm.default" in report.operations


def test_training_updates_the_statistics_of_a_batch_norm(torch, torch_device, report):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    )
    twin, x = copy.deepcopy(model.to(torch_device)), torch.randn(2, 3, 8, 8, device=torch_device)
    for forward in (compiled(torch, model), twin):
        forward(x).square().mean().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(*([it.grad for it in net.parameters()] for net in (model, twin)))
