"""These tests run on the installed wheel, in the environment that scripts/test-python makes."""

import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in its own folder, with its own cache, and none of XLA's or JAX's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.startswith(("XLA_", "JAX_", "PJRT_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def python():
    """Runs a program in another process with these further variables, and gives its standard output."""

    def run(program, **variables):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
