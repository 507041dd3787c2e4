"""Keras picks its back end once, so each gets a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras_fits_evaluates_and_predicts(backend, tmp_path):
    tests = Path(__file__).with_name("in_keras.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    variables = {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    subprocess.run(command, env=os.environ | variables, check=True)
