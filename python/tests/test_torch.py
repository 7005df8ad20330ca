"""The backend for torch.compile: sizes, layouts, writes, fallbacks and errors."""

import inspect

import pytest

import kernweave as kw


@pytest.fixture
def backend(torch):
    import kernweave.torch

    torch._dynamo.reset()
    return kernweave.torch


@pytest.fixture
def randn(torch, torch_device):
    return lambda *shape, **named: torch.randn(shape, device=torch_device, **named)


@pytest.fixture
def agrees(torch, backend):
    """Compares values and strides with eager mode's, and gives the report."""

    def compare(function, *arguments, falls_back=(), reference=None, **settings):
        with torch.no_grad(), backend.report() as report:
            result = torch.compile(function, backend="kernweave", **settings)(*arguments)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                expected = (reference or function)(*arguments)
        torch.testing.assert_close(result, expected, check_stride=reference is None)
        assert report.graphs and [it.operation for it in report.fallbacks] == list(falls_back)
        return report

    return compare


def test_a_dynamic_graph_follows_its_sizes(torch, backend, randn):
    def function(x, w):
        rows = x.reshape(x.shape[0] * x.shape[1], -1)[1:]
        return (rows @ w) / x.shape[1] ** 0.5 + torch.arange(len(rows), device=x.device)[:, None]

    compiled, w = torch.compile(function, backend="kernweave", dynamic=True), randn(8, 4)
    with backend.report() as report:
        for shape in [(2, 3), (5, 7), (2, 3), (3, 2)]:
            x = randn(*shape, 8)
            torch.testing.assert_close(compiled(x, w), function(x, w))
    assert report.graphs == 3 and not report.fallbacks


def test_dynamic_sizes_reach_the_backward_pass(torch, backend, randn):
    def function(x):
        return torch.cat([x, x * x]).reshape(-1).softmax(0)[1:].square().sum()

    compiled = torch.compile(function, backend="kernweave", dynamic=True)
    for rows in (3, 5):
        x = randn(rows, 4, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(it(x), x) for it in (compiled, function)))


def test_a_float_that_changes_is_seen(torch, backend, randn):
    compiled, x = torch.compile(lambda x, s: x * s, backend="kernweave"), randn(5)
    for scale in (0.1, 0.2, 0.3):
        torch.testing.assert_close(compiled(x, scale), x * scale)


def test_weights_that_change_are_seen_and_results_are_kept(torch, backend, randn, torch_device):
    layer, x = torch.nn.Linear(8, 4, device=torch_device), randn(2, 8)
    compiled, results = torch.compile(layer, backend="kernweave"), []
    with torch.no_grad():
        for change in (layer.weight.neg_, layer.bias.zero_, lambda: layer.weight.set_(randn(4, 8))):
            results.append((compiled(x), layer(x)))
            change()
        results.append((compiled(x), layer(x)))
    for pair in results:
        torch.testing.assert_close(*pair)


def test_results_have_the_strides_of_eager_mode(torch, agrees, randn):
    def function(x, w):
        y = torch.nn.functional.conv2d(x, w).relu()
        return y, x.mT + 1, y[:, 1].mT, y.mean((2, 3), keepdim=True).flatten(1)

    for order in (torch.contiguous_format, torch.channels_last):
        agrees(function, randn(2, 4, 6, 5).contiguous(memory_format=order), randn(8, 4, 1, 1))


def test_inputs_may_be_misaligned_broadcast_or_overlapping(agrees, randn):
    x = randn(40)
    for view in (x[:8], x[1:9], x[::5], x[:4].expand(3, 4), x.unfold(0, 4, 2), x[:0], x[0]):
        agrees(lambda x: x.sin() + 1, view, reference=lambda x: x.sin() + 1, dynamic=False)


def test_views_stay_views_and_copies_stay_copies(torch, backend, randn):
    def function(x):
        y = x * 2
        return x[1:], y, y.T, x.clone()

    x = randn(3, 4)
    part, y, turned, copy = torch.compile(function, backend="kernweave")(x)
    assert part.data_ptr() == x[1:].data_ptr() and turned.data_ptr() == y.data_ptr()
    assert copy.data_ptr() != x.data_ptr()


def test_inputs_are_written(torch, backend, randn, torch_device):
    def function(a, b, cache, at):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)
        cache[:, at] = a[:1]
        cache[0, :2].add_(1)
        return cache.sum(), kept

    given = [randn(3), randn(6)[::2], randn(2, 5), torch.tensor([-2], device=torch_device)]
    copies = [it.clone() for it in given]
    with backend.report() as report:
        torch.testing.assert_close(
            torch.compile(function, backend="kernweave")(*given), function(*copies)
        )
    torch.testing.assert_close(given, copies)
    assert not report.fallbacks


def test_inputs_that_share_memory_are_written(torch, backend, randn):
    def function(a, b):
        a.mul_(2)
        return a[:3] + b

    x = randn(6)
    y = x.clone()
    result = torch.compile(function, backend="kernweave")(x[:4], x[2:5])
    torch.testing.assert_close((result, x), (function(y[:4], y[2:5]), y))


def test_the_report_names_what_pytorch_runs_with_its_line(agrees, randn):
    line = inspect.currentframe().f_lineno + 1
    function = lambda x: (x.exp().T.cummax(0).values + x.T).tanh()  # noqa: E731
    report = agrees(function, randn(3, 4), falls_back=["aten.cummax.default"], reference=function)
    assert f"aten.cummax.default at {__file__}:{line}: it has no lowering" in str(report)
    assert len(report.explain()) == 2
    assert all(f"test_torch.py:{line}" in it.text for it in report.explain())


def test_sizes_that_depend_on_values_are_left_to_pytorch(torch, backend, randn):
    def function(x):
        return (x * 2)[x > 0].exp().sum() + x

    x = randn(9)
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        backend.report() as report,
    ):
        torch.testing.assert_close(torch.compile(function, backend="kernweave")(x), function(x))
    assert "aten.exp.default" in [it.operation for it in report.fallbacks]
    assert "aten.add.Tensor" in report.operations


def test_random_numbers_are_those_of_eager_mode(torch, backend, randn):
    def function(x):
        return (x + torch.rand_like(x)).exp() * torch.randn_like(x)

    x, results = randn(16), []
    for it in (torch.compile(function, backend="kernweave"), function):
        torch.manual_seed(1)
        results.append(it(x))
    torch.testing.assert_close(*results)


def test_numbers_on_the_host_meet_tensors_anywhere(torch, agrees, randn):
    agrees(lambda x, s: (x * s + torch.tensor(0.5), s + 1), randn(4), torch.tensor(3.0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_literals_beyond_a_type_are_as_in_pytorch(torch, agrees, randn, dtype):
    def function(x):
        least = x.masked_fill(x < 0, torch.finfo(x.dtype).min)
        return least, x * 1e-60, x < 1e30, (x > 0).to(torch.uint8) - 3

    agrees(function, randn(8, dtype=getattr(torch, dtype)))


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_raises_at_the_models_line(
    torch, backend, randn, torch_device, index
):
    compiled = torch.compile(lambda table, at: torch.embedding(table, at), backend="kernweave")
    table = randn(5, 4)
    with pytest.raises(kw.Fault, match="test_torch.py"):
        compiled(table, torch.tensor([0, index], device=torch_device))
    assert compiled(table, torch.tensor([0, 4], device=torch_device)).equal(table[[0, 4]])


def test_options_are_those_of_jit(torch, agrees, randn):
    report = agrees(lambda x: x.exp().sin() + 1, randn(4), options={"fuse": False})
    assert report.explain()[0].text.startswith("3 tasks")
    for wrong, message in [
        ({"options": {"fuze": 1}}, "fuze"),
        ({"mode": "max-autotune"}, "Inductor"),
    ]:
        with pytest.raises(Exception, match=message):
            torch.compile(lambda x: x + 1, backend="kernweave", **wrong)(randn(4))


def test_attention_that_pytorch_writes_out_is_taken(torch, agrees, randn):
    def function(q, k, v):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            attention = torch.nn.functional.scaled_dot_product_attention
            return attention(q, k, v, is_causal=True, enable_gqa=True)

    agrees(function, randn(2, 4, 6, 8), *randn(2, 2, 2, 6, 8))


def test_a_weight_that_is_replaced_is_read_as_it_lies_or_refused(
    torch, backend, randn, torch_device
):
    layer = torch.nn.Linear(8, 4, bias=False, device=torch_device)
    compiled, x = torch.compile(layer, backend="kernweave"), randn(2, 8)
    with torch.no_grad():
        for weight in (randn(4, 8), randn(8, 4).T, randn(4, 8), randn(2, 8), randn(4, 8).double()):
            layer.weight.data, x = weight, x.to(weight)
            try:
                torch.testing.assert_close(compiled(x), layer(x))
            except kw.ArgumentError as error:
                # Some versions of Dynamo do not notice.
                assert len(weight) == 2 and "torch.compiler.reset" in str(error)


def test_autocast_is_followed(torch, backend, randn, torch_device):
    layer, x = torch.nn.Linear(8, 8, device=torch_device), randn(4, 8)
    with torch.no_grad(), torch.autocast(torch_device, torch.bfloat16):
        result = torch.compile(layer, backend="kernweave")(x)
    assert result.dtype is torch.bfloat16
    torch.testing.assert_close(result.float(), layer(x), atol=2**-6, rtol=2**-6)


def written_out(q, k, v, seen):
    k, v = (it.repeat_interleave(q.shape[1] // it.shape[1], 1) for it in (k, v))
    return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~seen, -float("inf")).softmax(-1) @ v


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_attention_is_taken_under_the_names_that_gpus_give_it(torch, agrees, randn, kernel):
    operation = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")

    def function(q, k, v, seen):
        if kernel == "flash":
            return operation(q, k, v, 0.0, True)[0]
        mask = torch.where(seen, q.new_zeros(()), q.new_full((), -float("inf")))
        mask = torch.nn.functional.pad(mask, (0, 2))[..., :6].expand(2, 4, 6, 6)
        return operation(q, k, v, mask, False)[0]

    seen = torch.ones_like(randn(6, 6), dtype=torch.bool).tril()
    report = agrees(function, *randn(3, 2, 4, 6, 8), seen, reference=written_out)
    assert "aten.constant_pad_nd.default" not in report.operations


@pytest.mark.parametrize(("offset", "is_dropped"), [(0, True), (9, True), (1, False)])
def test_a_mask_that_is_known_to_be_causal_or_full_is_dropped(
    torch, agrees, randn, offset, is_dropped
):
    def seen(q):
        at = torch.arange(6, device=q.device)
        return at[:, None] + offset >= at

    def function(q, k, v):
        k, v = (it[:, :, None].expand(2, 2, 2, 6, 8).reshape(q.shape) for it in (k, v))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, seen(q))

    q, (k, v) = randn(2, 4, 6, 8), randn(2, 2, 2, 6, 8)
    report = agrees(function, q, k, v, reference=lambda *it: written_out(*it, seen(q)))
    assert ("aten.ge.Tensor" not in report.operations) == is_dropped
    assert "aten.clone.default" not in report.operations


@pytest.mark.parametrize("is_layer", [True, False])
def test_only_the_exact_form_of_a_layer_is_lowered_whole(torch, agrees, randn, is_layer):
    power, half = (2, 4) if is_layer else (4, 3)

    def function(x, gain, cos, sin):
        norm = gain * (x * torch.rsqrt(x.pow(power).mean(-1, keepdim=True) + 1e-6))
        cubic = x + 0.044715 * x.pow(power + 1)
        gelu = 0.5 * x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * cubic))
        return norm, gelu, x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin

    report = agrees(function, randn(2, 5, 3, 8).transpose(1, 2), randn(8), randn(5, 8), randn(1))
    parts = {"aten.rsqrt.default", "aten.tanh.default", "aten.cat.default"}
    assert parts & set(report.operations) == (set() if is_layer else parts)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_pytorchs_transformer_layers_are_taken(
    torch, agrees, randn, torch_device, norm_first
):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first)
    layer, x = layer.to(torch_device).eval(), randn(2, 5, 16)
    padding = torch.arange(5, device=torch_device) >= torch.tensor([[5], [3]], device=torch_device)

    def function(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding, need_weights=False)[0]
        return layer(x), layer(x, src_key_padding_mask=padding), attended

    agrees(function, x, reference=function)


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimisers_step_is_taken(torch, backend, randn, foreach):
    def trained(wrap):
        torch.manual_seed(0)
        weights = [torch.nn.Parameter(it) for it in (randn(3, 4), randn(4, 2).T)]
        optimiser = torch.optim.AdamW(weights, lr=0.1, amsgrad=True, foreach=foreach)
        clip = wrap(lambda: torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=foreach))
        step = wrap(optimiser.step)
        for _ in range(2):
            for it in weights:
                it.grad = torch.empty_like(it).copy_(randn(*it.shape))
            clip()
            step()
        return weights

    with backend.report() as report:
        result = trained(lambda it: torch.compile(it, backend="kernweave"))
    torch.testing.assert_close(result, trained(lambda it: it))
    assert "aten.sqrt.default" in report.operations and not report.fallbacks


def test_pooling_may_round_up_or_adapt(torch, agrees, randn):
    functional = torch.nn.functional

    def function(x):
        return [
            functional.avg_pool2d(x, 2, ceil_mode=True),
            functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            functional.avg_pool2d(x[0], 3, 2, 1, ceil_mode=True, count_include_pad=False),
            functional.avg_pool2d(x, 4, 3, ceil_mode=True, divisor_override=3),
            functional.adaptive_max_pool2d(x, 1),
            functional.adaptive_max_pool2d(x, (7, 3)),
        ]

    agrees(function, randn(2, 3, 7, 6))


def test_interpolation_of_dynamic_sizes_is_taken(torch, agrees, randn):
    def function(x):
        return torch.nn.functional.interpolate(x, (4, 4), mode="bilinear")

    agrees(function, randn(2, 3, 5, 6), dynamic=True)


def test_a_mask_takes_a_value_that_is_the_same_for_all_its_places(agrees, randn):
    def function(x, row, column):
        y = x.clone()
        y[x[:, 0, 0] > 0] = row
        y[:, x[0] > 0] = column
        return y, x.index_put((x[..., 0] > 0,), row[None], accumulate=True)

    agrees(function, randn(4, 3, 5), randn(5), randn(4, 1))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_mask_that_is_wider_than_the_queries_is_not_rounded(torch, agrees, dtype):
    def function(q, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, mask)

    def widened(q, mask):
        return function(q.float(), mask).to(q.dtype)

    # Only the CPU's kernel takes such a mask.
    q, mask = torch.randn(1, 2, 5, 8).to(getattr(torch, dtype)), torch.randn(5, 5) + 1000
    mask[0] = -1e9
    agrees(function, q, mask, reference=widened)


def test_a_constant_mask_that_a_score_can_outweigh_is_read(torch, agrees, randn):
    def function(q, k, v):
        mask = torch.full((5, 5), -7e4, device=q.device).triu(1)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)

    q, k, v = randn(3, 1, 2, 5, 8)
    agrees(function, q * 400, k * 400, v, reference=function)


def test_a_layer_may_be_written_in_f64_or_with_one_angle(torch, agrees, randn):
    def function(x, gain, angle):
        wide = (x * 1e25).double()
        norm = gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).float()
        return norm, x * angle.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angle.sin()

    agrees(function, randn(3, 8), randn(8), randn())
