"""The GPU tests on a simulated V100, in a process of their own, since the simulator changes torch for good."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

TESTS = Path(__file__).parent


@pytest.mark.skipif(torch.__version__ < "2.14" or not torch.version.cuda, reason="needs a CUDA build of torch 2.14")
def test_the_gpu_tests_pass_on_a_simulated_v100(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "simulated_v100", "-o", "pythonpath=tests"]
    command += ["--basetemp", tmp_path, "--tb=short", "--show-capture=no", "test_gpu.py", "simulated_counts.py"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=TESTS, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "torch sees no GPU" not in done.stdout
