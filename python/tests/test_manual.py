"""The `python` blocks of a page run in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import optional

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/torch.md"])
def test_a_page_runs(page, tmp_path):
    if "torch" in page:
        optional("torch")
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    program = tmp_path / "page.py"
    program.write_text("\n".join(blocks))
    printed = subprocess.run(
        [sys.executable, program], check=True, stdout=subprocess.PIPE, text=True
    )
    assert "matmul" in printed.stdout
