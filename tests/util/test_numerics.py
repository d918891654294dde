"""Tests the distance of two arrays, and what a tolerance makes of values that are not finite."""

import numpy as np

from tilescope.util.numerics import Tolerance, distance

NAN, INF = np.nan, np.inf


def test_distance():
    a, b = np.array([1, NAN, NAN, INF, INF], np.float16), np.array([3, NAN, 0, INF, -INF])
    np.testing.assert_array_equal(distance(a, b), [2, 0, NAN, 0, INF])
    np.testing.assert_array_equal(distance(a, b, nan=INF), [2, 0, INF, 0, INF])
    assert distance(np.array([2**62 + 1]), np.array([2**62])) == 1
    assert distance(np.array([3 + 4j]), np.zeros(1)) == 5


def test_no_tolerance_stretches_to_a_nan_or_an_infinity():
    found, right = np.array([10.5, 12, 1, 1, NAN, INF]), np.array([10, 10, INF, NAN, NAN, INF])
    assert Tolerance(0.1).rejects(found, right).tolist() == [False, True, True, True, False, False]
