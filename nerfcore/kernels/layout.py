"""The rows that kernels exchange. cuda_ext/math/layout.h mirrors this file.

**Splats** are one float32 table, (N, padded_columns(degree)), of values before activation. With
one row a splat, cloning, pruning, saving or sending splats is one operation, and a kernel that
skips a splat skips whole cache lines. Gradients and Adam's moments have the same shape.

**Screen** rows, (N, SCREEN_COLUMNS), are splats projected into one camera. A splat that cannot
touch the image is all zeros.

**Images** are (rows, width, 3) float32.
"""

MEAN = slice(0, 3)
LOG_SCALE = slice(3, 6)
ROTATION = slice(6, 10)  # a quaternion wxyz of any length
OPACITY_LOGIT = 10
HARMONICS = 11  # from here on: RGB of the first coefficient, RGB of the second, ...

CENTER = slice(0, 2)  # pixels
CONIC = slice(2, 5)  # xx, xy and yy of the inverse covariance
OPACITY = 5
COLOR = slice(6, 9)
DEPTH = 9
REACH = slice(10, 12)  # half the size of the box outside which alpha is below MIN_ALPHA
SCREEN_COLUMNS = 12

# Depth and reach have no gradient. In a screen gradient, their columns tell densification:
WEIGHT = 9  # how many pixels' worth the splat gave, of those that have a gradient
ABSOLUTE_PULL = slice(10, 12)  # the centre's gradient, summed over pixels without its sign

PLAIN_COLOR = -1  # in place of a degree: RGB, and no harmonics

MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.99
MIN_TRANSMITTANCE = 1e-4
SH_CONSTANT = 0.28209479177387814


def coefficients(degree: int) -> int:
    return (degree + 1) ** 2


def columns(degree: int) -> int:
    return HARMONICS + 3 * coefficients(degree)


def padded_columns(degree: int) -> int:
    """16, 32, 48 or 64: whole cache lines."""
    return -(-columns(degree) // 16) * 16
