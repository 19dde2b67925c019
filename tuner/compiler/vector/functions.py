"""f32 functions from multiplies, adds and bit operations, which is all that HVX has.

Hardware sums are qfloat, which is not renormalised after a cancellation. So none of these rounds by
adding and subtracting a large constant: integers are taken from a float's bits instead. Polynomials
are minimax fits, lowest power first. `docs/compiler.md` states each function's error and domain.
"""

import math
import struct
from collections.abc import Sequence

from tuner.compiler.routine import Register
from tuner.compiler.vector.builder import Builder

SIGN = -(2**31)
MAGNITUDE = 2**31 - 1
FRACTION = 2**23 - 1
LOG2_E = math.log2(math.e)

_EXP2 = (
    0.498285903,
    0.353755356,
    0.107834881,
    0.0386447624,
    -0.000398556063,
    0.00187757837,
)  # 2^(m-1) on 1..2
_EXP2_SHORT = (0.509964242, 0.31201598, 0.166613433, -0.00212523292, 0.0135341714)
_LOG1P = (1.0, -0.500003651, 0.333350592, -0.249699106, 0.199001577, -0.172507989, 0.162226419, -0.101070841)
_LOG2_NORMAL_TAIL = (-1.00000511, -1.15098214, -0.459620399, -0.0521313338, 0.00719423748, -0.000487606033)
_LOG2_ERFC = (-1.62788899, -0.918509488, -0.148665351, 0.0295898027, -0.00294408934)  # divided by x
_SIN_TURNS = (6.28318516, -41.341655, 81.6010042, -76.549785, 39.5367249)  # divided by x, in x squared


def _bits_of(number: float) -> int:
    return int(struct.unpack("<i", struct.pack("<f", number))[0])


class Functions:
    def __init__(self, builder: Builder) -> None:
        self._b = builder

    def max(self, x: Register, y: Register) -> Register:
        return self._each_vector("vmax.sf", x, y)

    def min(self, x: Register, y: Register) -> Register:
        return self._each_vector("vmin.sf", x, y)

    def neg(self, x: Register) -> Register:
        return self._float(self._b.op("xor", self._bits(x), SIGN))

    def abs(self, x: Register) -> Register:
        return self._float(self._magnitude(x))

    def isnan(self, x: Register) -> Register:
        return self._b.cast("zext", self._b.op("icmp sgt", self._magnitude(x), _bits_of(math.inf)), "i32")

    def floor(self, x: Register) -> Register:
        b = self._b
        whole = b.cast("fptosi", self._with_sign_of(x, self._magnitude(x, 2.0**23)), "i32")
        too_high = b.op("fcmp ogt", b.cast("sitofp", whole, "f32"), x)
        rounded = b.cast("sitofp", b.select(too_high, b.op("sub", whole, 1), whole), "f32")
        return b.select(b.op("icmp slt", self._magnitude(x), _bits_of(2.0**23)), rounded, x)

    def div(self, x: Register, y: Register) -> Register:
        # Past 2^125 the first guess would wrap round; the reciprocal is as good as 0 there.
        return self._mul(x, self._reciprocal(self._with_sign_of(y, self._magnitude(y, 2.0**125))))

    def rsqrt(self, x: Register) -> Register:
        b = self._b
        at_zero = b.op("icmp eq", self._magnitude(x), 0)
        return self._nan_below_zero(x, b.select(at_zero, b.constant(x.type, math.inf), self._rsqrt(x)))

    def sqrt(self, x: Register) -> Register:
        return self._nan_below_zero(x, self._mul(x, self._rsqrt(x)))

    def exp(self, x: Register) -> Register:
        return self._exp2(self._mul(x, LOG2_E), _EXP2)

    def log(self, x: Register) -> Register:
        b = self._b
        exponent = b.op("ashr", b.op("sub", self._bits(x), _bits_of(math.sqrt(0.5))), 23)
        near_zero = b.op("fadd", self._float(b.op("sub", self._bits(x), b.op("shl", exponent, 23))), -1.0)
        whole = self._mul(b.cast("sitofp", exponent, "f32"), math.log(2))
        result = b.op("fadd", self._mul(self._polynomial(near_zero, _LOG1P), near_zero), whole)
        at_zero = b.op("icmp eq", self._magnitude(x), 0)
        return self._nan_below_zero(x, b.select(at_zero, b.constant(x.type, -math.inf), result))

    def sigmoid(self, x: Register) -> Register:
        return self._reciprocal(self._b.op("fadd", self._exp2(self._mul(x, -LOG2_E), _EXP2_SHORT, 124), 1.0))

    def tanh(self, x: Register) -> Register:
        b = self._b
        decay = self._exp2_of_minus(self._mul(x, 2 * LOG2_E), _EXP2_SHORT)
        # 2 / (1 + decay) - 1, where the divisor is in 0.5..1 and a quadratic guess needs two steps.
        halved = self._polynomial(decay, (0.5, 0.5))
        guess = self._polynomial(halved, (140 / 33, -64 / 11, 256 / 99))
        size = b.op("fadd", self._refine(guess, self.neg(halved), 2), -1.0)
        small = b.op("icmp slt", self._magnitude(x), _bits_of(2.0**-6))
        return b.select(small, x, self._with_sign_of(x, self._magnitude(size)))

    def gelu(self, x: Register) -> Register:
        """max(x, 0) - |x| * P(Z > |x|). The tail's logarithm is smooth, so there is nothing to divide."""
        b = self._b
        size = self._float(self._magnitude(x, 8.0))
        tail = self._exp2_of_minus(self._polynomial(size, _LOG2_NORMAL_TAIL), _EXP2_SHORT)
        return b.op("fadd", self._mul(tail, self.neg(size)), self._float(b.op("smax", self._bits(x), 0)))

    def erf(self, x: Register) -> Register:
        size = self._float(self._magnitude(x, 5.0))
        rest = self._exp2_of_minus(self._mul(self._polynomial(size, _LOG2_ERFC), size), _EXP2)
        return self._with_sign_of(x, self._magnitude(self._b.op("fsub", 1.0, rest)))

    def sin(self, x: Register) -> Register:
        return self._sin_turns(self._mul(x, 0.5 / math.pi))

    def cos(self, x: Register) -> Register:
        return self._sin_turns(self._polynomial(x, (0.25, 0.5 / math.pi)))

    def _sin_turns(self, turns: Register) -> Register:
        b = self._b
        halves = self.floor(self._polynomial(turns, (0.5, 2.0)))
        rest = b.op("fadd", self._mul(halves, -0.5), turns)
        value = self._mul(self._polynomial(self._mul(rest, rest), _SIN_TURNS), rest)
        return self._float(b.op("xor", self._bits(value), b.op("shl", b.cast("fptosi", halves, "i32"), 31)))

    def _exp2(self, x: Register, polynomial: Sequence[float], limit: int = 127) -> Register:
        b = self._b
        size = self._fixed_point(x, limit)
        return self._power(
            b.select(b.op("icmp slt", self._bits(x), 0), b.op("sub", 0, size), size), polynomial
        )

    def _exp2_of_minus(self, x: Register, polynomial: Sequence[float]) -> Register:
        """2^-|x|."""
        return self._power(self._b.op("sub", 0, self._fixed_point(x, 127)), polynomial)

    def _fixed_point(self, x: Register, limit: int) -> Register:
        """min(|x|, limit) with 23 fractional bits, in half the instructions of a general conversion."""
        b = self._b
        size = self._magnitude(x, limit)
        shift = b.op("smin", b.op("sub", 135, b.op("lshr", size, 23)), 31)
        return b.op("lshr", b.op("or", b.op("shl", size, 8), SIGN), shift)

    def _power(self, fixed: Register, polynomial: Sequence[float]) -> Register:
        """The whole part is already where an exponent goes, and the fraction where a mantissa does."""
        b = self._b
        mantissa = self._float(b.op("or", b.op("and", fixed, FRACTION), _bits_of(1.0)))
        scale = self._float(b.op("add", b.op("and", fixed, ~FRACTION), _bits_of(1.0)))
        return self._mul(self._polynomial(mantissa, polynomial), scale)

    def _reciprocal(self, x: Register) -> Register:
        guess = self._float(self._b.op("sub", 0x7EF311C7, self._bits(x)))  # within 5%
        return self._refine(guess, self.neg(x), 3)

    def _refine(self, reciprocal: Register, negated: Register, steps: int) -> Register:
        for _ in range(steps):  # each of Newton's steps doubles the correct bits
            reciprocal = self._mul(reciprocal, self._b.op("fadd", self._mul(negated, reciprocal), 2.0))
        return reciprocal

    def _rsqrt(self, x: Register) -> Register:
        b = self._b
        root = self._float(b.op("sub", 0x5F375A86, b.op("lshr", self._magnitude(x), 1)))  # within 4%
        scaled = self._mul(x, -0.5)
        for _ in range(3):
            root = self._mul(root, b.op("fadd", self._mul(self._mul(scaled, root), root), 1.5))
        return root

    def _polynomial(self, x: Register, coefficients: Sequence[float]) -> Register:
        total: Register | float = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            total = self._b.op("fadd", self._mul(x, total), coefficient)
        assert isinstance(total, Register)
        return total

    def _nan_below_zero(self, x: Register, result: Register) -> Register:
        b = self._b
        return b.select(b.op("icmp ugt", self._bits(x), SIGN), b.constant(x.type, math.nan), result)

    def _magnitude(self, x: Register, limit: float | None = None) -> Register:
        """The bits of |x|, which sort as the floats do."""
        size = self._b.op("and", self._bits(x), MAGNITUDE)
        return size if limit is None else self._b.op("smin", size, _bits_of(limit))

    def _with_sign_of(self, x: Register, magnitude: Register) -> Register:
        return self._float(self._b.op("or", magnitude, self._b.op("and", self._bits(x), SIGN)))

    def _each_vector(self, intrinsic: str, x: Register, y: Register) -> Register:
        # LLVM would turn a generic maximum into 32 library calls.
        b = self._b
        pairs = zip(b.split(x, 32), b.split(y, 32), strict=True)
        return self._float(b.join([b.intrinsic(intrinsic, *pair) for pair in pairs]))

    def _mul(self, x: Register, y: Register | float) -> Register:
        return self._b.op("fmul", x, y)

    def _bits(self, x: Register) -> Register:
        return self._b.bitcast(x, "i32")

    def _float(self, bits: Register) -> Register:
        return self._b.bitcast(bits, "f32")
