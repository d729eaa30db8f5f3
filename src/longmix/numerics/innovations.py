"""The Kalman filter's forward pass, with a series in each lane.

The values lie step by step: every series' first value, then the second of those that have one, and so on. The
longest series come first, so each step's lanes are the first of those of the step before.
"""

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.lanes import gram

_VECTOR = 8  # lanes


@kernel
def innovations(
    counts: Ints, columns: Floats, loading: Floats, noise: Floats, fixed: Floats, steps: Floats, sizes: Floats
) -> Floats:
    """What is new in each value of (columns, values), and in a last row its variance. `counts` are each step's lanes.

    A value is its `loading` (states, values) times the state, plus noise. The state's first entries never move, and
    have the covariance `fixed`. The others start from zero, and take `steps` (states, [decay, shock, drift, cross],
    values) as in `kalman.System`, with shocks whose variances are `sizes` times those.
    """
    size, width = len(loading), len(columns)
    out = np.empty((width + 1, len(noise)))
    most = counts[0] + -counts[0] % _VECTOR
    mean, moment = np.zeros((width, size + 1, most)), np.empty((size, most))
    p, precision = np.zeros((size + 1, size + 1, most)), np.empty(most)
    for a in range(len(fixed)):
        for b in range(len(fixed)):
            for s in range(most):
                p[a, b, s] = fixed[a, b]
    first = np.uint64(0)  # unsigned, so no wrap-around test
    for count in counts:
        # Idle lanes fill the last vector. They run into the next steps' values, which overwrite what they leave.
        lanes = np.uint64(min(count + -count % _VECTOR, len(noise) - np.int64(first)))
        for i in range(len(steps)):
            a = len(fixed) + i
            for c in range(width):
                for s in range(lanes):
                    mean[c, a, s] = (
                        steps[i, 0, first + s] * mean[c, a, s] + steps[i, 2, first + s] * mean[c, a + 1, s]
                    )
            for b in range(size):
                for s in range(lanes):
                    p[a, b, s] = steps[i, 0, first + s] * p[a, b, s] + steps[i, 2, first + s] * p[a + 1, b, s]
        for i in range(len(steps)):
            a = len(fixed) + i
            for b in range(size):
                for s in range(lanes):
                    p[b, a, s] = steps[i, 0, first + s] * p[b, a, s] + steps[i, 2, first + s] * p[b, a + 1, s]
        for i in range(len(steps)):
            a, scale = len(fixed) + i, sizes[i]
            for s in range(lanes):
                p[a, a, s] += scale * steps[i, 1, first + s]
            for s in range(lanes if a + 1 < size else np.uint64(0)):
                p[a + 1, a, s] = p[a, a + 1, s] = p[a, a + 1, s] + scale * steps[i, 3, first + s]
        for s in range(lanes):
            out[width, first + s] = noise[first + s]
        for a in range(size):
            for s in range(lanes):
                moment[a, s] = p[a, 0, s] * loading[0, first + s]
            for b in range(1, size):
                for s in range(lanes):
                    moment[a, s] += p[a, b, s] * loading[b, first + s]
            for s in range(lanes):
                out[width, first + s] += loading[a, first + s] * moment[a, s]
        for s in range(lanes):
            precision[s] = 1 / out[width, first + s]
        for c in range(width):
            for s in range(lanes):
                out[c, first + s] = columns[c, first + s] - loading[0, first + s] * mean[c, 0, s]
            for a in range(1, size):
                for s in range(lanes):
                    out[c, first + s] -= loading[a, first + s] * mean[c, a, s]
            for a in range(size):
                for s in range(lanes):
                    mean[c, a, s] += moment[a, s] * precision[s] * out[c, first + s]
        for a in range(size):
            for b in range(size):
                for s in range(lanes):
                    p[a, b, s] -= moment[a, s] * moment[b, s] * precision[s]
        first += np.uint64(count)
    return out


@kernel
def compared(errors: Floats, variances: Floats, near: Floats) -> tuple[Floats, Floats]:
    """For the innovations and variances of some models nearby, (models, 2, values), which it overwrites.

    Gives what each adds to the deviance, to first order, and the information about the steps to them.
    """
    rises, precision = np.zeros(len(near)), 1 / variances
    root = np.sqrt(2 * precision)
    for m in range(len(near)):
        total = 0.0
        for j in range(len(errors)):
            moved, grown = near[m, 0, j] - errors[j], (near[m, 1, j] - variances[j]) * precision[j]
            total += grown + errors[j] * precision[j] * (2 * moved - errors[j] * grown)
            near[m, 0, j], near[m, 1, j] = moved * root[j], grown
        rises[m] = total
    return rises, gram(near, near, len(near))
