"""The forms of `model.terms`, compiled: f, its three derivatives in t, and those in its coefficients.

`terms` is (rows, cells): t where the effects are zero, the linear coefficient, and then f's coefficients.
"""

import numpy as np

from longmix.model.terms import (
    INTERVAL,
    LOG_BETA,
    LOG_PHI,
    POWER,
    SOFTPLUS,
    ZERO_EXPONENTIAL,
    ZERO_SOFTPLUS,
    Forms,
)
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import inlined, kernel
from longmix.numerics.special import LOG_2PI, exp, log
from longmix.subject.probit import log_phi, log_phi_derivatives

BASE, LINEAR, FIRST = range(3)  # rows of `terms`
MOVE, VALUE, SLOPE, OWN = range(4)  # planes of `fill_at_nodes`
_ATANH = np.array([2 / n for n in range(31, 0, -2)])
_BEND = 1e-3  # as a share of a cell's value: the level below which `_guide` leaves the density


@kernel
def derivatives(forms: Forms, terms: Floats, t: Floats) -> Floats:
    """(4, cells): f and its first three derivatives."""
    out, c, n_softplus, n_zeros = np.empty((4, len(t))), terms[FIRST], 0, 0
    value, first, second, third = out[0], out[1], out[2], out[3]
    for j in range(len(t)):
        third[j] = _power(t[j], _is_soft(forms[j]))
        n_softplus, n_zeros = n_softplus + _is_soft(forms[j]), n_zeros + _is_zero(forms[j])
    for j in range(len(t) if n_softplus else 0):
        value[j], first[j], second[j] = _softplus(t[j], third[j])
    for j in range(len(t)):
        e, k0, k1, k2, soft = third[j], value[j], first[j], second[j], _is_soft(forms[j])
        value[j], first[j] = -c[j] * (k0 if soft else e), -c[j] * (k1 if soft else e)
        second[j], third[j] = -c[j] * (k2 if soft else e), -c[j] * (k2 * (1 - 2 * k1) if soft else e)
    d = terms[FIRST + (n_zeros > 0)]
    for j in range(
        len(t) if n_zeros else 0
    ):  # with no branch, so that the processor takes many cells at once
        g = value[j], first[j], second[j], third[j]
        f, zero = _mixed(g, d[j])[0], _is_zero(forms[j])
        value[j], first[j] = f[0] if zero else g[0], f[1] if zero else g[1]
        second[j], third[j] = f[2] if zero else g[2], f[3] if zero else g[3]
    for j in range(len(t) if _count_beyond_softplus(forms) > n_zeros else 0):
        if forms[j] == INTERVAL:
            value[j], first[j], second[j], third[j], _, _, _ = _interval(t[j], c[j])
        elif forms[j] == LOG_BETA:
            value[j], first[j], second[j], third[j], _, _, _ = _log_beta(t[j], c[j], terms[FIRST + 1, j])
        elif forms[j] == POWER:
            value[j], first[j], second[j], third[j] = _guide(t[j], terms, j)[0]
        elif forms[j] == LOG_PHI:
            value[j], first[j], second[j], third[j] = log_phi_derivatives(t[j], terms[FIRST + 1, j])
    return out


@kernel
def log_densities(forms: Forms, terms: Floats, t: Floats) -> Floats:
    """(cells,) without the constants."""
    out, linear, c = np.empty(len(t)), terms[LINEAR], terms[FIRST]
    for j in range(len(t)):
        out[j] = _power(t[j], forms[j] == SOFTPLUS)
    for j in range(len(t)):
        ratio, series = out[j] / (2 + out[j]), 0.0
        for n in range(7, 16):  # as in `_softplus`, but to ten digits, which do for a draw
            series = series * (ratio * ratio) + _ATANH[n]
        soft = max(t[j], 0.0) + series * ratio
        out[j] = linear[j] * t[j] - c[j] * (soft if forms[j] == SOFTPLUS else out[j])
    for j in range(len(t) if _count_beyond_softplus(forms) else 0):
        if forms[j] == INTERVAL:
            out[j] = linear[j] * t[j] + _interval(t[j], c[j])[0]
        elif _is_zero(forms[j]):
            out[j] = _extra_zero(t[j], c[j], terms[FIRST + 1, j], forms[j] == ZERO_SOFTPLUS)[0][0]
        elif forms[j] == LOG_BETA:
            out[j] = linear[j] * t[j] + _log_beta(t[j], c[j], terms[FIRST + 1, j])[0]
        elif forms[j] == POWER:
            out[j] = _power_normal(t[j], c[j], terms[FIRST + 1, j], terms[FIRST + 2, j])[0]
        elif forms[j] == LOG_PHI:
            out[j] = log_phi(c[j] * t[j])[0]
    return out


@kernel
def coefficient_derivatives(forms: Forms, terms: Floats, t: Floats, f: Floats, count: int) -> Floats:
    """(count, 3, cells): the derivatives of f, f' and f'' in the first `count` coefficients."""
    out = np.zeros((count, 3, len(t)))
    for order in range(3 if count else 0):
        for j in range(len(t)):
            out[0, order, j] = f[order, j] / terms[FIRST, j]
    for j in range(len(t) if _count_beyond_softplus(forms) else 0):
        if forms[j] == INTERVAL:
            out[0, 0, j], out[0, 1, j], out[0, 2, j] = _interval(t[j], terms[FIRST, j])[4:]
        elif _is_zero(forms[j]):
            _, by_c, by_d = _extra_zero(t[j], terms[FIRST, j], terms[FIRST + 1, j], forms[j] == ZERO_SOFTPLUS)
            for order in range(3):
                out[0, order, j], out[1, order, j] = by_c[order], by_d[order]
        elif forms[j] == LOG_BETA:
            out[0, 0, j], out[0, 1, j], out[0, 2, j] = _log_beta(t[j], terms[FIRST, j], terms[FIRST + 1, j])[
                4:
            ]
        elif forms[j] == POWER and count:
            _, by_c, by_d = _guide(t[j], terms, j)
            for order in range(3):
                out[0, order, j], out[1, order, j] = by_c[order], by_d[order]
        elif forms[j] == LOG_PHI and count:
            for order in range(3):
                by_guide = (order * f[order, j] + t[j] * f[order + 1, j]) / terms[FIRST + 1, j]
                out[0, order, j], out[1, order, j] = 0.0, by_guide
    return out


@kernel
def fill_at_nodes(planes: Floats, first: int, last: int, forms: Forms, terms: Floats, t: Floats) -> None:
    """Given each cell's MOVE in t at each node, fill f, f' and, from OWN on, f's derivatives in its coefficients.

    `planes` is (kinds, cells from `first`, nodes). In short passes the processor overlaps many nodes; in one long
    pass it waits on each.
    """
    count = planes.shape[2]
    for j in range(last - first):
        centre, soft = t[first + j], forms[first + j] == SOFTPLUS
        for n in range(0 if forms[first + j] > SOFTPLUS else count):
            planes[VALUE, j, n] = _power(centre + planes[MOVE, j, n], soft)
    for j in range(last - first):
        centre, form, c = t[first + j], forms[first + j], terms[FIRST, first + j]
        if form == INTERVAL:
            for n in range(count):
                both = _interval(centre + planes[MOVE, j, n], c)
                planes[VALUE, j, n], planes[SLOPE, j, n], planes[OWN, j, n] = both[0], both[1], both[4]
            continue
        if _is_zero(form):
            d = terms[FIRST + 1, first + j]
            for n in range(count):
                f, f_by_c, f_by_d = _extra_zero(centre + planes[MOVE, j, n], c, d, form == ZERO_SOFTPLUS)
                planes[VALUE, j, n], planes[SLOPE, j, n] = f[0], f[1]
                planes[OWN, j, n], planes[OWN + 1, j, n] = f_by_c[0], f_by_d[0]
            continue
        if form == LOG_BETA:
            d = terms[FIRST + 1, first + j]
            for n in range(count):
                found = _log_beta(centre + planes[MOVE, j, n], c, d)
                planes[VALUE, j, n], planes[SLOPE, j, n], planes[OWN, j, n] = found[0], found[1], found[4]
            continue
        if form == POWER:
            d, y = terms[FIRST + 1, first + j], terms[FIRST + 2, first + j]
            for n in range(count):
                value, slope, by_c, by_d = _power_normal(centre + planes[MOVE, j, n], c, d, y)
                planes[VALUE, j, n], planes[SLOPE, j, n] = value, slope
                planes[OWN, j, n], planes[OWN + 1, j, n] = by_c, by_d
            continue
        if form == LOG_PHI:
            for n in range(count):
                at = centre + planes[MOVE, j, n]
                value, slope = log_phi(c * at)
                planes[VALUE, j, n], planes[SLOPE, j, n] = value, c * slope
                planes[OWN, j, n], planes[OWN + 1, j, n] = at * slope, 0.0
            continue
        if form == SOFTPLUS:
            for n in range(count):
                value, slope, _ = _softplus(centre + planes[MOVE, j, n], planes[VALUE, j, n])
                planes[VALUE, j, n], planes[SLOPE, j, n] = -c * value, -c * slope
        else:
            for n in range(count):
                planes[VALUE, j, n] = planes[SLOPE, j, n] = -c * planes[VALUE, j, n]
        for n in range(count if len(planes) > OWN else 0):
            planes[OWN, j, n] = planes[VALUE, j, n] / c


@inlined
def _count_beyond_softplus(forms: Forms) -> int:
    count = 0
    for j in range(len(forms)):
        count += forms[j] > SOFTPLUS
    return count


@inlined
def _is_soft(form: int) -> bool:
    return (form == SOFTPLUS) | (form == ZERO_SOFTPLUS)


@inlined
def _is_zero(form: int) -> bool:
    return (form == ZERO_EXPONENTIAL) | (form == ZERO_SOFTPLUS)


@inlined
def _power(t: float, softplus: bool) -> float:
    """The one exponential that a form needs: exp(-|t|) for the softplus, and otherwise exp(t)."""
    return exp(max(-abs(t), -150.0) if softplus else min(t, 300.0))


@inlined
def _softplus(t: float, e: float) -> tuple[float, float, float]:
    """log(1 + exp(t)) and its first two derivatives, accurate however small they are. e is t's `_power`."""
    both = 1 / ((1 + e) * (2 + e))
    ratio, larger = e * (1 + e) * both, (2 + e) * both
    square, odd, even = ratio * ratio, 0.0, 0.0
    for j in range(0, 16, 2):  # two halves of the series, which the processor runs side by side
        odd, even = odd * (square * square) + _ATANH[j], even * (square * square) + _ATANH[j + 1]
    return max(t, 0.0) + (even + odd * square) * ratio, (1.0 if t > 0 else e) * larger, e * larger * larger


@inlined
def _interval(t: float, c: float) -> tuple[float, float, float, float, float, float, float]:
    """f and its three derivatives in t, then those of f, f' and f'' in c."""
    (a0, a1, a2), (b0, b1, b2) = _softplus(t, _power(t, True)), _softplus(t - c, _power(t - c, True))
    b3 = b2 * (1 - 2 * b1)
    return -a0 - b0, -a1 - b1, -a2 - b2, -a2 * (1 - 2 * a1) - b3, b1, b2, b3


@inlined
def _extra_zero(
    t: float, c: float, d: float, soft: bool
) -> tuple[tuple[float, float, float, float], tuple[float, float, float], tuple[float, float, float]]:
    """f and its derivatives in t, then theirs in c and in d."""
    k0 = k1 = k2 = k3 = _power(t, soft)
    if soft:
        k0, k1, k2 = _softplus(t, k0)
        k3 = k2 * (1 - 2 * k1)
    f, by_scale, by_d = _mixed((-c * k0, -c * k1, -c * k2, -c * k3), d)
    return f, (by_scale[0] / c, by_scale[1] / c, by_scale[2] / c), by_d


@inlined
def _mixed(
    g: tuple[float, float, float, float], d: float
) -> tuple[tuple[float, float, float, float], tuple[float, float, float], tuple[float, float, float]]:
    """log(exp(d) + exp(g)) and its derivatives in t, given g's. Then theirs in a factor on g, at 1, and in d."""
    # w is the chance that the zero is a count, and v its slope in g. Where it is negligible, g's slopes are vast.
    g0, g1, g2, g3 = g if g[0] - d > -150 else (0.0, 0.0, 0.0, 0.0)
    rise, less, v = _softplus(-abs(g[0] - d), _power(g[0] - d, True))
    w, rest = (1 - less, less) if g[0] > d else (less, 1 - less)
    bend = v * g2 + v * (rest - w) * g1 * g1
    f1, f2, f3 = w * g1, w * g2 + v * g1 * g1, w * g3 + (2 * v * g2 + bend) * g1
    by_scale = w * g0, (v * g0 + w) * g1, f2 + v * g1 * g1 + g0 * bend
    return (max(g[0], d) + rise, f1, f2, f3), by_scale, (rest, -v * g1, -bend)


@inlined
def _power_normal(t: float, c: float, d: float, y: float) -> tuple[float, float, float, float]:
    """f and its derivatives in t, c and d. They stay finite at a level of zero."""
    square = t * t + 1e-60
    log_level = log(square) / 2
    log_sd = c + d * log_level
    pull = (y - t) * exp(min(-2 * log_sd, 300.0))
    by_c = (y - t) * pull - 1
    return -log_sd - (y - t) * pull / 2, pull + by_c * d * t / square, by_c, by_c * log_level


@inlined
def _guide(
    t: float, terms: Floats, j: int
) -> tuple[tuple[float, float, float, float], tuple[float, float, float], tuple[float, float, float]]:
    """What stands for POWER's f in the search for modes: it and its derivatives in t, then theirs in c and in d.

    The density vanishes at a level of zero and rises again beyond, where a step would be trapped. So here |t| gives
    way to (t + sqrt(t^2 + bend^2)) / 2, which keeps falling. The nodes that this places take the true density.
    """
    c, d, y = terms[FIRST, j], terms[FIRST + 1, j], terms[FIRST + 2, j]
    bend = (_BEND * y) ** 2
    l1 = 1 / np.sqrt(t * t + bend)
    larger = (abs(t) + 1 / l1) / 2
    l0, l2, l3 = log(larger if t > 0 else bend / (4 * larger)), -t * l1**3, (2 * t * t - bend) * l1**5
    s0, s1, s2, s3, gap = c + d * l0, d * l1, d * l2, d * l3, t - y
    # g is half the squared residual times the precision q.
    q0 = exp(min(-2 * s0, 300.0))
    q1, q2, q3 = -2 * s1 * q0, (4 * s1 * s1 - 2 * s2) * q0, (12 * s1 * s2 - 8 * s1**3 - 2 * s3) * q0
    g0, g1 = gap * gap * q0 / 2, gap * (q0 + gap * q1 / 2)
    g2, g3 = q0 + gap * (2 * q1 + gap * q2 / 2), 3 * q1 + gap * (3 * q2 + gap * q3 / 2)
    c0, c1, c2 = 2 * g0 - 1, 2 * g1, 2 * g2
    by_d = l0 * c0, l1 * c0 + l0 * c1, l2 * c0 + 2 * l1 * c1 + l0 * c2
    return (-s0 - g0, -s1 - g1, -s2 - g2, -s3 - g3), (c0, c1, c2), by_d


@inlined
def _log_beta(t: float, c: float, d: float) -> tuple[float, float, float, float, float, float, float]:
    """f and its three derivatives in t, then those of f, f' and f'' in c. The compiler drops what is not used."""
    e = _power(t, True)
    p, q = (1.0 if t > 0 else e) / (1 + e), (e if t > 0 else 1.0) / (1 + e)
    (a0, a1, a2, a3), (b0, b1, b2, b3) = log_gamma(c * p), log_gamma(c * q)
    # f' = u g, where u is the slope of c p.
    u = c * p * q
    u1, u2 = u * (q - p), u * (1 - 6 * p * q)
    g, g1, g2 = d - a1 + b1, -u * (a2 + b2), -u1 * (a2 + b2) - u * u * (a3 - b3)
    f1, f2, f3 = u * g, u1 * g + u * g1, u2 * g + 2 * u1 * g1 + u * g2
    g_by_c, g1_by_c = q * b2 - p * a2, g1 / c - u * (p * a3 + q * b3)
    by_c = p * (d - a1) - q * b1
    return c * d * p - a0 - b0, f1, f2, f3, by_c, f1 / c + u * g_by_c, f2 / c + u1 * g_by_c + u * g1_by_c


@inlined
def log_gamma(x: float) -> tuple[float, float, float, float]:
    """log Gamma(x) and its three derivatives: Stirling's series at x + 10, and the recurrence back from there."""
    product, slope, squares, cubes = 1.0, 0.0, 0.0, 0.0
    for j in range(10):
        product, slope, inverse = product * (x + j), slope * (x + j) + product, 1 / (x + j)
        squares, cubes = squares + inverse * inverse, cubes + inverse * inverse * inverse
    y = x + 10
    log_y, r, s = log(y), 1 / y, 1 / y**2
    value = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * 691 / 360360)))))
    first = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * 691 / 32760)))))
    second = r * s * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66 - s * 691 / 2730)))))
    third = s * s * (1 / 2 - s * (1 / 6 - s * (1 / 6 - s * (3 / 10 - s * (5 / 6 - s * 691 / 210)))))
    return (
        (y - 0.5) * log_y - y + LOG_2PI / 2 + value - log(product),
        log_y - r / 2 - first - slope / product,
        r + s / 2 + second + squares,
        -s - r * s - third - 2 * cubes,
    )
