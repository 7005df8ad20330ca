"""kernweave/operations.pyi follows the registry. Run this file to write it anew."""

from pathlib import Path

import kernweave as kw

STUB = Path(kw.__file__).with_name("operations.pyi")
HEADING = '''"""The standard operations, for editors. tests/test_stubs.py writes this file."""

# fmt: off
# ruff: noqa: E501
from typing import Any

'''


def stub():
    lines = []
    for name, signature in sorted(kw.registry.standard().items()):
        python = signature.to_python()
        typed = [it.replace(annotation=Hint("Any")) for it in python.parameters.values()]
        typed = [it if it.default is it.empty else it.replace(default=Hint("...")) for it in typed]
        lines.append(f"def {name}{python.replace(parameters=typed)} -> Any: ...\n")
    return HEADING + "".join(lines)


class Hint(str):
    def __repr__(self):
        return str(self)


def test_the_stub_has_each_operation_and_attribute():
    assert STUB.read_text() == stub()


if __name__ == "__main__":
    STUB.write_text(stub())
