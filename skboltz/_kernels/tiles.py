"""A weighted sum of matrix rows that stays in vector registers.

numba's vectoriser keeps such a sum in memory, which is up to 1.5 times slower. This one loop is
therefore written with LLVM's portable vector type, which LLVM maps to whatever the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._typing import Array

# 4 registers with AVX-512, 8 with AVX2 and 16 with NEON: at most half of those there are.
TILE_BYTES = 256
_CACHE_LINE = 64


def aligned_copy(matrix: Array) -> Array:
    """A C-ordered copy that starts on a cache line, so that a tile touches as few as it can."""
    memory = np.empty(matrix.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + matrix.nbytes].view(matrix.dtype).reshape(matrix.shape)
    copy[:] = matrix
    return copy


@intrinsic
def sum_tile(
    typing_context: Any, out: Any, start: Any, matrix: Any, rows: Any, scales: Any, positions: Any
) -> Any:
    """`out[i, tile] = start[j, tile] + scales[first:last] @ matrix[rows[first:last], tile]`.

    `positions` is (i, j, first, last, the tile's first column); views would cost reference counts.
    """
    signature = types.void(out, start, matrix, rows, scales, types.UniTuple(types.intp, 5))
    n_lanes = 8 * TILE_BYTES // matrix.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, start, matrix, rows, scales = (
            (kind, context.make_array(kind)(context, builder, value))
            for kind, value in zip(signature.args[:5], arguments, strict=False)
        )
        out_row, start_row, first, last, column = cgutils.unpack_tuple(builder, arguments[5])
        vector = ir.VectorType(context.get_value_type(matrix[0].dtype), n_lanes)
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), n_lanes), None)

        def address(array: Any, *index: Any) -> Any:
            return cgutils.get_item_pointer(
                context, builder, *array, index, boundscheck=context.enable_boundscheck
            )

        def tile(array: Any, row: Any) -> Any:
            return builder.bitcast(address(array, row, column), vector.as_pointer())

        total = cgutils.alloca_once_value(builder, builder.load(tile(start, start_row), align=1))
        with cgutils.for_range(builder, last, start=first) as loop:
            row = builder.load(address(rows, loop.index))
            row = context.cast(builder, row, rows[0].dtype, types.intp)
            scale = builder.load(address(scales, loop.index))
            scale = builder.insert_element(vector(ir.Undefined), scale, ir.IntType(32)(0))
            scale = builder.shuffle_vector(scale, scale, lane_zero)
            term = builder.fmul(scale, builder.load(tile(matrix, row), align=1), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), tile(out, out_row), align=1)

    if out.dtype == start.dtype == matrix.dtype == scales.dtype:
        return signature, generate
    return None
