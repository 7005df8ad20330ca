"""From Dynamo's graph to ATen's, forward and backward, and to a program for each set of sizes."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from ..errors import ArgumentError
from ..functions import KEPT_PLANS, KEPT_SIZES, Function, Options
from ..recent import Recent
from . import reports, sizes
from .decompositions import decompositions
from .partition import Program, partition
from .regions import function_on
from .symbols import Symbols

# In all of a graph's programs, each of which has a copy of it.
_KEPT_NODES = 1 << 18


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="kernweave")` calls. `options` are those of `kernweave.jit`."""
    if mode is not None:
        help = 'pass those of `jit`, such as `options={"tune": "thorough"}`'
        raise ArgumentError(f"the mode `{mode}` is an option of Inductor's", help)
    return aot_autograd(**aot_settings(options or {}))(module, example_inputs)


def aot_settings(options: Options) -> dict[str, Any]:
    """What AOTAutograd is given."""
    functions = functools.cache(functools.partial(function_on, options=options))
    if "sizes" in options:
        help = "pass `dynamic=True`, or use `torch._dynamo.mark_dynamic`"
        raise ArgumentError("`sizes` is no option of torch.compile's", help)
    # Names a wrong option now, also if no operation is taken.
    functions(torch.device("cpu"))
    return {
        "fw_compiler": lambda graph, _: Compiled(graph, functions).boxed(),
        "decompositions": decompositions(),
        "partition_fn": min_cut_rematerialization_partition,
        "keep_inference_input_mutations": True,
    }


class Compiled:
    """An ATen graph, of the forward or of the backward pass."""

    def __init__(
        self, module: fx.GraphModule, functions: Callable[[torch.device], Function]
    ) -> None:
        self._module, self._functions = module, functions
        self._symbolic = sizes.symbolic_inputs(module.graph)
        self._symbols = Symbols(module)
        kept = min(max(_KEPT_NODES // len(module.graph.nodes), KEPT_PLANS), KEPT_SIZES)
        self._programs = Recent[Hashable, Program](kept)
        self._building = threading.Lock()

    def boxed(self) -> Callable[[list[Any]], Any]:
        """In AOTAutograd's convention, where the callee empties the list to free memory early."""

        def run(arguments: list[Any]) -> Any:
            key = sizes.key(self._symbolic, arguments)
            program = self._programs.get(key) or self._build(key, arguments)
            reports.note(program)
            return program.run(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def _build(self, key: Hashable, arguments: list[Any]) -> Program:
        with self._building:
            if key not in self._programs:
                graph, point = self._symbols.specialise(arguments)
                self._programs.put(key, partition(self._module, graph, point, self._functions))
            return self._programs[key]
