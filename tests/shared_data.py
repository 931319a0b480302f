"""Real inputs that live outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def data_path(*parts):
    """A path under the shared data folder. Skips without the folder, except in CI."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the shared test data at {folder}")
        pytest.skip("the shared test data is absent")
    return folder.joinpath(*parts)


def kernelbench_dir():
    """A checkout of ScalingIntelligence/KernelBench at 423217d. Skips without one."""
    if not os.environ.get("KERNELBENCH_DIR"):
        pytest.skip("KERNELBENCH_DIR names no KernelBench checkout")
    return Path(os.environ["KERNELBENCH_DIR"])
