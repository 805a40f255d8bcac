"""Running code in a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path


def python(code, cwd=Path(__file__).parent, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
