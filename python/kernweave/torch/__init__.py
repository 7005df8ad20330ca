"""A backend for `torch.compile`. docs/torch.md is the manual.

model = torch.compile(model, backend="kernweave")
with kernweave.torch.report() as report:
    model(x)
print(report)
"""

import torch._dynamo

from .compiler import backend
from .reports import Fallback, Report, report

__all__ = ["Fallback", "Report", "backend", "report"]

# A checkout that is not installed has no entry point.
if "kernweave" not in torch._dynamo.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, name="kernweave")
