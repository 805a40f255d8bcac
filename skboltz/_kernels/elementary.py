"""Scalar functions that vectorise inside a kernel and keep their argument's precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from .compiler import OPTIONS, helper


def exp(x: Any) -> Any:
    """e^x. In a kernel it saturates at |x| = 40 (float32) or 300, clear of denormal numbers."""
    return np.exp(x)


@overload(exp, jit_options=OPTIONS)
def _polynomial_exp(x: Any) -> Callable[[Any], Any]:
    # A call to libm's exp would stop the surrounding loop from vectorising.
    real: Any = np.float32 if x == types.float32 else np.float64
    integer, degree, limit = (np.int32, 6, 40) if real is np.float32 else (np.int64, 12, 300)
    mantissa_bits, exponent_bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    taylor = tuple(real(1 / math.factorial(n)) for n in range(degree, -1, -1))
    log_2 = math.log(2)

    def implementation(x: Any) -> Any:
        x = min(max(x, real(-limit)), real(limit))
        power = np.rint(x * real(1 / log_2))
        remainder = x - power * real(log_2)
        series = real(0)
        for coefficient in taylor:
            series = series * remainder + coefficient
        return series * integer((np.int32(power) + exponent_bias) << mantissa_bits).view(real)

    return implementation


@helper
def sigmoid(x: Any) -> Any:
    """1 / (1 + e^-x)."""
    return np.float32(1) / (np.float32(1) + exp(-x))


@helper
def log(x: Any) -> Any:
    """The natural logarithm of a positive float32, from its exponent and an atanh series."""
    real = np.float32
    bits = real(x).view(np.int32)
    power = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # so that the mantissa is within √2 of 1
    mantissa = np.int32(bits - (power << 23)).view(real)
    t = (mantissa - real(1)) / (mantissa + real(1))
    series = real(2) + t * t * (real(2 / 3) + t * t * (real(2 / 5) + t * t * real(2 / 7)))
    return t * series + real(power) * real(0.6931471805599453)
