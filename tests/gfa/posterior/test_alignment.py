"""Matching draws for sign, order and rotation."""

import numpy as np

from probgm.gfa.posterior.alignment import alignment, same_views


def test_alignment_undoes_signs_order_and_rotations_within_a_pattern():
    rng = np.random.default_rng(0)
    active = np.array([[1, 1, 1, 0], [1, 1, 0, 1]], bool)
    reference = rng.normal(size=(40, 4)) * active.repeat(20, axis=0)
    rotation = np.eye(4)
    rotation[:2, :2] = np.linalg.qr(rng.normal(size=(2, 2)))[0]
    scrambled = (reference @ rotation * [1, -1, -1, 1])[:, [2, 0, 3, 1]]
    np.testing.assert_allclose(
        scrambled @ alignment(scrambled, reference, same_views(active)), reference, atol=1e-10
    )
