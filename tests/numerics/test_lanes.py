"""Algebra on stacks, against numpy."""

import numpy as np
import pytest

from longmix.numerics.lanes import minus_product


@pytest.mark.parametrize("inner", range(6))
@pytest.mark.parametrize("lanes", [0, 1, 37])
def test_a_product_skips_only_the_terms_that_are_zero_in_every_lane(inner, lanes):
    rng = np.random.default_rng(inner)
    a, b, c = (rng.normal(size=(*shape, lanes)) for shape in ((3, inner), (40, inner), (3, 40)))
    b *= rng.random((40, inner, 1)) < 0.6
    b[::2, :, :-1] = 0
    b[0, :, -1:] = np.nan
    np.testing.assert_allclose(minus_product(c, a, b), c - np.einsum("iks,jks->ijs", a, b), atol=1e-13)
