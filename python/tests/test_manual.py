"""The tutorial's code prints what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def code(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE))


def test_the_tutorial(python):
    printed = python(code("python"))
    Path("main.c").write_text(code("c"))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    printed += subprocess.check_output(["sh", "-ec", code("sh")], env=os.environ | {"PATH": path}, text=True)
    assert [line for line in printed.splitlines() if line] == code("text").splitlines()
