"""The layouts of the kernels' tensors. The numbers come from cuda_ext/math/constants.h.

**Parameters** are one float32 tensor, (N, padded_columns(degree)), of values before activation.
With one row a splat, cloning, pruning, saving or sending splats is one operation, and a kernel that
skips a splat skips whole cache lines. Gradients and Adam's moments have the same shape.

**Projected splats**, (N, PROJECTED_COLUMNS), are their ellipses in one camera. A splat that cannot
touch the image is all zeros.

**Planes**, (N, 3), are the splats as pieces of a surface in one camera: the ray through the pixel
coordinates (x, y) meets the plane (a, b, c) at an inverse depth of a * x + b * y + c.

**Images** are (rows, width, 3) float32.
"""

from nerfcore.kernels.constants import integer, real, span

MEAN = span("splat::kMean", 3)
LOG_SCALE = span("splat::kLogScale", 3)
ROTATION = span("splat::kRotation", 4)  # a quaternion wxyz of any length
OPACITY_LOGIT = integer("splat::kOpacityLogit")
HARMONICS = integer("splat::kHarmonics")  # from here on: RGB of each coefficient in turn
LINE = integer("splat::kLine")  # floats in a cache line

CENTER = span("projected::kX", 2)  # pixels
CONIC = span("projected::kConicXX", 3)  # xx, xy and yy of the inverse covariance
OPACITY = integer("projected::kOpacity")
COLOR = span("projected::kColor", 3)
DEPTH = integer("projected::kDepth")
RADII = span("projected::kRadiusX", 2)  # half the box outside which alpha is below MIN_ALPHA
PROJECTED_COLUMNS = integer("projected::kColumns")

# The depth and the radii have no gradient. In a gradient, their columns serve densification:
WEIGHT = integer("projected::kWeight")  # the splat's blending weights, summed over scored pixels
ABSGRAD = span("projected::kAbsX", 2)  # the sum over pixels of |the centre's gradient|

MAX_DEGREE = integer("kMaxDegree")
PLAIN_COLOR = integer("kPlainColor")  # in place of a degree: RGB, and no harmonics

MIN_ALPHA = real("kMinAlpha")
MAX_ALPHA = real("kMaxAlpha")
MIN_TRANSMITTANCE = real("kMinTransmittance")
MEDIAN_TRANSMITTANCE = real("kMedianTransmittance")
FAR_BEHIND = real("kFarBehind")
JACOBIAN_LIMIT = real("kJacobianLimit")
SH_CONSTANT = real("kConstantHarmonic")
SSIM_RADIUS = integer("kSsimRadius")


def coefficients(degree: int) -> int:
    return (degree + 1) ** 2


def columns(degree: int) -> int:
    return HARMONICS + 3 * coefficients(degree)


def padded_columns(degree: int) -> int:
    """16, 32, 48 or 64: whole cache lines."""
    return -(-columns(degree) // LINE) * LINE
