"""The beta and t distributions, written on `math` because importing SciPy outlasts a short run."""

import math
from functools import lru_cache
from statistics import NormalDist

Z_975 = 1.959963984540054
Z_80 = 0.8416212335729143

_TINY = 1e-300


def beta_cdf(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function (DLMF 8.17.22, by Lentz's method)."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    front = math.exp(_log_kernel(x, a, b))
    if x < (a + 1) / (a + b + 2):
        return front / (a * _continued_fraction(x, a, b))
    return 1 - front / (b * _continued_fraction(1 - x, b, a))


def beta_quantile(q: float, a: float, b: float) -> float:
    """The inverse of `beta_cdf` for 0 < q < 1: Newton's method, kept inside a bracket."""
    low, high, x = 0.0, 1.0, a / (a + b)
    for _ in range(200):
        excess = beta_cdf(x, a, b) - q
        low, high = (low, x) if excess > 0 else (x, high)
        density = math.exp(_log_kernel(x, a, b)) / (x * (1 - x))
        step = excess / density if density else math.inf
        if abs(step) <= 1e-10 * min(x, 1 - x):
            return x - step
        x = x - step if low < x - step < high else (low + high) / 2
        if high - low <= 1e-15 * high:
            break
    return x


def t_two_sided(t: float, df: float) -> float:
    """P(|T| >= |t|) for Student's t."""
    return beta_cdf(df / (df + t * t), df / 2, 0.5)


def t_975(df: float) -> float:
    """The multiplier of a 95% t interval."""
    return t_critical(df, 0.05)


@lru_cache(maxsize=256)
def t_critical(df: float, alpha: float) -> float:
    """The t whose two-sided p-value is `alpha`."""
    share = beta_quantile(1 - alpha, 0.5, df / 2)
    return math.sqrt(df * share / (1 - share))


def z_critical(alpha: float) -> float:
    """The same for the normal distribution."""
    return -NormalDist().inv_cdf(alpha / 2)


def _log_kernel(x: float, a: float, b: float) -> float:
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return a * math.log(x) + b * math.log1p(-x) - log_beta


def _continued_fraction(x: float, a: float, b: float) -> float:
    value, forward, backward = 1.0, 1.0, 0.0
    for index in range(1, 100_000):
        m, odd = divmod(index, 2)
        numerator = -(a + m) * (a + b + m) if odd else m * (b - m)
        term = numerator * x / ((a + index - 1) * (a + index))
        forward = (1 + term / forward) or _TINY
        backward = 1 / ((1 + term * backward) or _TINY)
        value *= forward * backward
        if odd and abs(forward * backward - 1) < 1e-15:
            break
    return value
