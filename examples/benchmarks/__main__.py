"""Run benchmarks. docs/benchmarks.md says how to lay out the data folder.

Without --parts it runs all but the long ones. With --quick it only checks, on small generated
data, that every cell of the matrix runs; its times mean little.
"""

import argparse
import dbm
from pathlib import Path

import annealing
import common
import machine
import matrix
import ratings
import rbm
import system

MODULES = [matrix, system, rbm, ratings, machine, annealing, dbm]
PARTS = {f"{m.__name__}.{part.__name__}": part for m in MODULES for part in m.PARTS}
LONG_PARTS = {f"{m.__name__}.{part.__name__}": part for m in MODULES for part in m.LONG_PARTS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", nargs="?", type=Path, help="the data folder")
    source.add_argument("--quick", action="store_true")
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=PARTS | LONG_PARTS,
        metavar="PART",
        help=", ".join(PARTS | LONG_PARTS),
    )
    arguments = parser.parse_args()
    if arguments.quick:
        common.PAUSE = 0
    names = (
        [name for name in PARTS if name.startswith("matrix")]
        if arguments.quick
        else arguments.parts or PARTS
    )
    for name in names:
        part = (PARTS | LONG_PARTS)[name]
        print(f"\n{name}: {part.__doc__}", flush=True)
        part(arguments.data)
