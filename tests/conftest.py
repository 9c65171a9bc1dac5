import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ONNXDIFF_DEBUG"] = "1"  # an internal error is raised, and not reported as unverified
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a scratch folder, and makes sure that it shows no traceback."""

    def run(*args, **options):
        command = [sys.executable, "-m", "onnxdiff", *map(str, args)]
        options = {"cwd": tmp_path, "capture_output": True, "encoding": "utf-8", **options}
        options.setdefault("env", {k: v for k, v in os.environ.items() if k != "ONNXDIFF_DEBUG"})
        done = subprocess.run(command, timeout=120, **options)
        assert "Traceback" not in (done.stderr or "")
        assert "internal error" not in (done.stderr or "")
        return done

    return run
