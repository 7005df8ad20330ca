"""A function's kernels and choices, saved for a machine with no compiler."""

import os
import subprocess
import sys

import numpy as np
import pytest

import kernweave as kw

SCRIPT = """
import sys, numpy as np, kernweave as kw
layer = kw.jit(lambda x: (x @ x.T).sum(0) * 2, bundle=sys.argv[1], compile=False)
for rows in (3, 6):
    x = np.ones((rows, 4), np.float32)
    print(layer(x).tolist(), "interpreted" in layer.explain(x).text)
"""


def layer(x):
    return (x @ x.T).sum(0) * 2


def test_a_process_with_no_compiler_runs_what_was_saved(tmp_path):
    file = tmp_path / "layer.kwb"
    saving = kw.jit(layer, save_bundle=file)
    expected = [f"{saving(np.ones((rows, 4), np.float32)).tolist()} False" for rows in (3, 6)]
    fresh = os.environ | {"CC": "no-such-compiler", "KERNWEAVE_CACHE": str(tmp_path / "cache")}
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT, file], env=fresh, capture_output=True, text=True, check=True
    )
    assert ran.stdout.splitlines() == expected
    with pytest.raises(kw.Error, match="no plan for this graph"):
        kw.jit(layer, bundle=file, compile=False)(np.ones((4, 4), np.float32))


def test_a_damaged_bundle_is_reported_or_refused(tmp_path):
    file, x = tmp_path / "layer.kwb", np.ones((3, 4), np.float32)
    file.write_bytes(b"PK")
    lenient = kw.jit(layer, bundle=file)
    assert lenient(x).tolist() == [24] * 3 and "damaged" in lenient.explain(x).text
    with pytest.raises(kw.Error, match="damaged"):
        lenient.with_options(compile=False)(x)
    with pytest.raises(kw.Error, match="path"):
        kw.jit(layer, bundle=True)
