import os

import numpy as np
import pytest

import kernweave as kw


def missing(what):
    """Skips the test, unless KERNWEAVE_REQUIRE says that `what` must be here."""
    if what in os.environ.get("KERNWEAVE_REQUIRE", "").split(","):
        pytest.fail(f"{what} is required, and is not here")
    pytest.skip(f"it needs {what}")


def optional(name):
    try:
        return __import__(name)
    except ImportError:
        missing(name)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def torch():
    module = optional("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def jax():
    return optional("jax")


@pytest.fixture
def cupy(cuda):
    return optional("cupy")


@pytest.fixture
def cuda(torch):
    return "cuda" if torch.cuda.is_available() else missing("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def torch_device(request, torch):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def on_device():
    def checked(name):
        try:
            kw.jit(lambda: None, device=name)()
        except kw.Error:
            missing(name)
        return name

    return checked
