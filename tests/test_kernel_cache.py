"""The cache of compiled kernels, on a copy of the compiler with two small modules beside it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import python

from skboltz._kernels import compiler

CALLEE = "from .compiler import helper\n@helper\ndef factor():\n    return {}\n"
CALLER = """
from .callee import factor
from .compiler import kernel
@kernel
def total(values):
    return factor() * (values[0] + values[1])
"""
IMPORTS = "import numpy as np; from kernels.caller import total\n"


@pytest.fixture
def run(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    for name in ("__init__.py", "cache.py", "compiler.py"):
        shutil.copy(Path(compiler.__file__).with_name(name), folder)
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    settings = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
    return lambda code: python(IMPORTS + code, tmp_path, **settings).split()


def test_a_change_in_a_called_module_renews_the_cache(run, tmp_path):
    code = "print(total(np.ones(2, int)), len(total.stats.cache_hits))"
    assert (run(code), run(code)) == (["2", "0"], ["2", "1"])
    (tmp_path / "kernels/callee.py").write_text(CALLEE.format(5))
    assert run(code) == ["10", "0"]
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_a_kernel_in_another_folder_follows_its_own_file_and_the_shared_ones(run, tmp_path):
    source = CALLER.replace("from .", "from kernels.").replace("return", "return OFFSET +")
    (own := tmp_path / "elsewhere.py").write_text(source + "OFFSET = 0")
    code = "from elsewhere import total; print(total(np.ones(2, int)), len(total.stats.cache_hits))"
    assert (run(code), run(code)) == (["2", "0"], ["2", "1"])
    (tmp_path / "kernels/callee.py").write_text(CALLEE.format(5))
    assert run(code) == ["10", "0"]
    own.write_text(source + "OFFSET = 10")
    assert run(code) == ["20", "0"]


def test_processes_that_compile_at_once_keep_every_signature(run):
    # Each has looked at the cache by the time that either renames its first file into it.
    code = """if True:
        import os, pathlib, sys, time
        def meet(event, _):
            if event == "os.rename":
                pathlib.Path(f"{{os.getpid()}}.ready").touch()
                for _ in range(6000):
                    if len(list(pathlib.Path().glob("*.ready"))) < 2:
                        time.sleep(0.01)
        sys.addaudithook(meet)
        total(np.ones(2, {}))
    """
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, [code.format("int"), code.format("float")]))
    code = "print(total(np.ones(2, int)), total(np.ones(2)), len(total.stats.cache_hits))"
    assert run(code) == ["2", "2.0", "2"]
