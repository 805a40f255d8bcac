"""Loops over pieces of a matrix that stay in vector registers.

numba's vectoriser keeps such pieces in memory. These loops are therefore written with LLVM's
portable vector type, which LLVM maps to whatever the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# 4 registers with AVX-512, 8 with AVX2 and 16 with NEON: at most half of those there are.
TILE_BYTES = 256
N_LANES = TILE_BYTES // 4  # the float32 values in a tile
N_NARROW = 16  # the lanes of the other loops: a cache line of float32
_FUSE = ["contract"]


class _Operand:
    """An array argument of an intrinsic, while its code is generated."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self._kind = context, builder, kind
        self._array = context.make_array(kind)(context, builder, value)

    def address(self, *index: Any) -> Any:
        context = self._context
        return cgutils.get_item_pointer(
            context,
            self._builder,
            self._kind,
            self._array,
            index,
            boundscheck=context.enable_boundscheck,
        )

    def _lanes(self, row: Any, column: Any, n_lanes: int) -> Any:
        self.address(row, self._builder.add(column, column.type(n_lanes - 1)))  # bounds check
        vector = ir.VectorType(self._context.get_value_type(self._kind.dtype), n_lanes)
        return self._builder.bitcast(self.address(row, column), vector.as_pointer())

    def load(self, row: Any, column: Any, n_lanes: int) -> Any:
        return self._builder.load(self._lanes(row, column, n_lanes), align=1)

    def store(self, row: Any, column: Any, lanes: Any) -> None:
        self._builder.store(lanes, self._lanes(row, column, lanes.type.count), align=1)


def _are_alike(*kinds: Any) -> bool:
    """Whether these array types have one dtype, and the contiguous rows that lanes need."""
    return all((kind.dtype, kind.layout) == (kinds[0].dtype, "C") for kind in kinds)


def _unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """An intrinsic's arrays, and the positions in its last argument."""
    pairs = zip(signature.args[:-1], arguments, strict=False)
    arrays = [_Operand(context, builder, kind, value) for kind, value in pairs]
    return arrays, cgutils.unpack_tuple(builder, arguments[-1])


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


def _splat(builder: Any, value: Any, n_lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, 1)(None), value, ir.IntType(32)(0))
    return _shuffle(builder, one, one, [0] * n_lanes)


@intrinsic
def sum_tile(
    typing_context: Any, out: Any, start: Any, matrix: Any, rows: Any, scales: Any, positions: Any
) -> Any:
    """`out[i, tile] = start[j, tile] + scales[first:last] @ matrix[rows[first:last], tile]`.

    `positions` is (i, j, first, last, the tile's first column, the first column to write); views
    would cost reference counts.
    """
    signature = types.void(out, start, matrix, rows, scales, types.UniTuple(types.intp, 6))
    n_lanes, index_type = 8 * TILE_BYTES // matrix.dtype.bitwidth, rows.dtype

    def generate(context: Any, builder: Any, *call: Any) -> None:
        (out, start, matrix, rows, scales), positions = _unpack(context, builder, *call)
        out_row, start_row, first, last, column, fresh = positions
        total = cgutils.alloca_once_value(builder, start.load(start_row, column, n_lanes))

        def term(entry: Any) -> Any:
            row = context.cast(builder, builder.load(rows.address(entry)), index_type, types.intp)
            lanes, scale = matrix.load(row, column, n_lanes), builder.load(scales.address(entry))
            return builder.fmul(_splat(builder, scale, n_lanes), lanes, flags=_FUSE)

        def add(lanes: Any) -> None:
            builder.store(builder.fadd(builder.load(total), lanes, flags=_FUSE), total)

        # Terms go in pairs, so that fewer additions wait for the one before.
        one, two = first.type(1), first.type(2)
        with cgutils.for_range_slice(builder, first, builder.sub(last, one), two) as (entry, _):
            add(builder.fadd(term(entry), term(builder.add(entry, one)), flags=_FUSE))
        with builder.if_then(builder.trunc(builder.sub(last, first), ir.IntType(1))):
            add(term(builder.sub(last, one)))
        with builder.if_then(builder.icmp_signed(">", fresh, column), likely=False):
            lanes = ir.VectorType(ir.IntType(32), n_lanes)(list(range(n_lanes)))
            n_kept = _splat(
                builder, builder.trunc(builder.sub(fresh, column), ir.IntType(32)), n_lanes
            )
            is_kept, old = (
                builder.icmp_signed("<", lanes, n_kept),
                out.load(out_row, column, n_lanes),
            )
            builder.store(builder.select(is_kept, old, builder.load(total)), total)
        out.store(out_row, column, builder.load(total))

    is_valid = _are_alike(out, start) and out.dtype == matrix.dtype == scales.dtype
    return (signature, generate) if is_valid else None


@intrinsic
def dot_lanes(typing_context: Any, left: Any, right: Any, positions: Any) -> Any:
    """`left[i, :n] @ right[j, :n]`, for `positions` (i, j, n) and n a multiple of `N_NARROW`."""
    signature = left.dtype(left, right, types.UniTuple(types.intp, 3))

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        (left, right), (i, j, length) = _unpack(context, builder, *call)
        kind = ir.VectorType(context.get_value_type(signature.return_type), N_NARROW)
        total, zero = cgutils.alloca_once_value(builder, kind(None)), i.type(0)
        with cgutils.for_range_slice(builder, zero, length, i.type(N_NARROW)) as (column, _):
            factors = left.load(i, column, N_NARROW), right.load(j, column, N_NARROW)
            builder.store(builder.fadd(builder.load(total), builder.fmul(*factors)), total)
        lanes = builder.load(total)
        for power in reversed(range(N_NARROW.bit_length() - 1)):
            partners = [lane ^ 2**power for lane in range(N_NARROW)]
            lanes = builder.fadd(lanes, _shuffle(builder, lanes, lanes, partners))
        return builder.extract_element(lanes, zero)

    return (signature, generate) if _are_alike(left, right) else None


@intrinsic
def transpose_square(typing_context: Any, source: Any, out: Any, positions: Any) -> Any:
    """Write the square of `source` at (i, j) to `out` at (k, l), transposed."""
    signature, side = types.void(source, out, types.UniTuple(types.intp, 4)), N_NARROW
    woven = [lane // 2 + lane % 2 * side for lane in range(2 * side)]

    def generate(context: Any, builder: Any, *call: Any) -> None:
        (source, out), (top, left, out_top, out_left) = _unpack(context, builder, *call)
        rows = [source.load(builder.add(top, top.type(k)), left, side) for k in range(side)]
        # Weaving the upper half of the rows into the lower, log2(side) times, transposes them.
        for _ in range(side.bit_length() - 1):
            pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
            halves = woven[:side], woven[side:]
            rows = [_shuffle(builder, *pair, half) for pair in pairs for half in halves]
        for k, row in enumerate(rows):
            out.store(builder.add(out_top, out_top.type(k)), out_left, row)

    return (signature, generate) if _are_alike(source, out) else None


@intrinsic
def nonzero_bits(typing_context: Any, matrix: Any, positions: Any) -> Any:
    """Bit k says whether `matrix[i, j + k]` is nonzero, for k below 64."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        (matrix,), (row, column) = _unpack(context, builder, *call)
        lanes = matrix.load(row, column, 64)
        return builder.bitcast(
            builder.fcmp_unordered("!=", lanes, lanes.type(None)), ir.IntType(64)
        )

    signature = types.uint64(matrix, types.UniTuple(types.intp, 2))
    return (signature, generate) if _are_alike(matrix) else None


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.uint64(types.uint64), generate
