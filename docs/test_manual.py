"""Runs every Python block of the manual, and every example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


def run(script, folder):
    environment = os.environ | {"MPLBACKEND": "agg"}
    subprocess.run([sys.executable, script], cwd=folder, env=environment, check=True, timeout=600)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_blocks(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples(script, tmp_path):
    run(script, tmp_path)
