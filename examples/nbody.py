"""One step of gravity between all pairs of bodies, with a position as a vector of three lanes."""

import numpy as np

import cubejit as cj

SOFTENING = 0.01  # keeps the force finite between close bodies, and zero between a body and itself


@cj.func
def pull(offset, mass):
    """The acceleration towards a mass at this offset."""
    return offset * (mass * cj.rsqrt(cj.dot(offset, offset) + SOFTENING) ** 3)


@cj.kernel
def step(positions: cj.Tensor, masses: cj.Tensor, velocities: cj.Tensor, moved: cj.Tensor, dt: float):
    i = cj.ABSOLUTE_POS
    here = positions[i]
    acceleration = cj.Vector.fill(0.0, 3)
    for j in range(len(masses)):
        acceleration += pull(positions[j] - here, masses[j])
    velocities[i] += dt * acceleration
    moved[i] = here + dt * velocities[i]


def as_vectors(points):
    return cj.vectorized(points.reshape(-1), 3)


def main(n=2000, dt=0.1):
    rng = np.random.default_rng(0)
    positions, velocities = rng.standard_normal((2, n, 3), np.float32)
    masses = rng.random(n, np.float32) / n
    moved = np.empty_like(positions)

    offsets = positions.astype(np.float64) - positions[:, None]
    strengths = masses * ((offsets**2).sum(-1) + SOFTENING) ** -1.5
    expected = velocities + dt * np.einsum("ij,ijk->ik", strengths, offsets)

    step.over(n)(as_vectors(positions), masses, as_vectors(velocities), as_vectors(moved), dt)

    np.testing.assert_allclose(velocities, expected, atol=1e-5)
    np.testing.assert_allclose(moved, positions + dt * expected, atol=1e-5)
    print(f"A step of {n:,} bodies on {cj.device().name} matches NumPy.")


if __name__ == "__main__":
    main()
