"""The primitives that cars are built from, and mesh augmentations. X is sideways, Y up and Z forward."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
lazy from scipy.spatial import ConvexHull

from .rendering import Mesh

_Point = tuple[float, float]  # forward, up


def build_prism(
    profile: Sequence[_Point],
    bottom_half_width: float,
    top_half_width: float,
    colour: ArrayLike,
    lean: float = 0,
) -> Mesh:
    """Extrude the convex side view `profile` along X.

    The half-width is `bottom_half_width` at the bottom and `top_half_width` at the top, where the prism is
    also shifted along X by `lean`.
    """
    forward, up = np.array(profile).T
    height = up - up.min()
    height /= height.max() + 1e-9
    half_width = bottom_half_width + (top_half_width - bottom_half_width) * height
    points = np.empty((2, len(profile), 3))
    points[..., 0] = (lean * height - half_width, lean * height + half_width)
    points[..., 1] = up
    points[..., 2] = forward
    corners = points.reshape(-1, 3)[_compute_prism_faces(len(profile))]
    return Mesh(corners, np.full((len(corners), 3), colour, float))


@cache
def _compute_prism_faces(point_count: int) -> Int[np.ndarray, "triangles 3"]:
    """Return the corner indices of a prism's triangles, numbered around the left side and then the right."""
    left, right = sides = range(point_count), range(point_count, 2 * point_count)
    walls = []
    for i in range(point_count):
        walls += [(left[i - 1], left[i], right[i]), (left[i - 1], right[i], right[i - 1])]
    return np.array(
        walls + [(side[0], side[i - 1], side[i]) for side in sides for i in range(2, point_count)]
    )


def build_box(
    back: float, front: float, bottom: float, top: float, half_width: float, colour: ArrayLike
) -> Mesh:
    """Return an axis-aligned box that is centred on X = 0."""
    return build_prism(
        [(back, bottom), (front, bottom), (front, top), (back, top)], half_width, half_width, colour
    )


def build_disc(forward: float, up: float, radius: float, half_width: float, colour: ArrayLike) -> Mesh:
    """Return a 12-sided cylinder whose axis is parallel to X and passes through (`forward`, `up`)."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    rim = np.transpose([forward + radius * np.cos(angles), up + radius * np.sin(angles)])
    return build_prism(rim.tolist(), half_width, half_width, colour)


def mirror_mesh(part: Mesh, offset: float) -> Iterator[Mesh]:
    """Yield `part` translated along X by `offset`, and then its mirror image."""
    moved = part.corners + np.array([offset, 0, 0])
    yield from (Mesh(moved * np.array([side, 1, 1]), part.colours) for side in (1, -1))


def join_meshes(parts: Iterable[Mesh]) -> Mesh:
    return Mesh(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def bevel_edges(part: Mesh, depth: float) -> Mesh:
    """Return the convex, single-coloured `part` with its edges cut by `depth`, or unchanged if it is thin."""
    # Deduplicate the corners, since the convex hull's cost grows with their number.
    points = np.array(list(dict.fromkeys(map(tuple, part.corners.reshape(-1, 3).tolist()))))
    lower = points.min(axis=0)
    upper = points.max(axis=0)
    extent = upper - lower
    middle = (lower + upper) / 2
    if extent.min() <= 2 * depth:
        return part
    cut = np.minimum(depth, extent / 4)
    core = middle + (points - middle) * (1 - 2 * cut / extent)
    grown = (core[:, None] + np.vstack([np.diag(cut), -np.diag(cut)])).reshape(-1, 3)
    corners = grown[ConvexHull(grown).simplices]
    return Mesh(corners, np.tile(part.colours[0], (len(corners), 1)))


def randomize_shape(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Return `mesh` with random proportions and, with probability 0.5, random blocks attached."""
    mesh = _stretch_mesh(mesh, rng, 0.15, 0.25)
    if rng.random() < 0.5:
        return mesh
    return _stretch_mesh(join_meshes([mesh, *_generate_attachments(mesh, rng)]), rng, 0.3, 0.3)


def _generate_attachments(mesh: Mesh, rng: np.random.Generator) -> Iterator[Mesh]:
    """Yield up to two mirrored blocks of random size and colour, each centred or on both sides."""
    uniform = rng.uniform
    points = mesh.corners.reshape(-1, 3)
    (left, bottom, back) = points.min(axis=0)
    (width, height, length) = np.ptp(points, axis=0)
    for _ in range(rng.integers(3)):
        middle = back + length * uniform(-0.05, 1.05)
        reach = length * uniform(0.03, 0.3)
        low = bottom + height * uniform(0.1, 0.7)
        high = low + height * uniform(0.1, 0.9)
        half_width = width / 2 * uniform(0.05, 1)
        rear, front = middle + reach * uniform([-1, 0.3], [-0.3, 1])
        profile = [(middle - reach, low), (middle + reach, low), (front, high), (rear, high)]
        block = bevel_edges(
            build_prism(profile, half_width, half_width * uniform(0.7, 1), uniform(0.1, 1, 3)), 0.04 * width
        )
        for side in mirror_mesh(block, (width / 2 - half_width) * uniform(0, 1.1) * (half_width < width / 4)):
            yield Mesh(side.corners + np.array([left + width / 2, 0, 0]), side.colours)


def _stretch_mesh(
    mesh: Mesh, rng: np.random.Generator, axis_log_scale: float, quarter_log_scale: float
) -> Mesh:
    """Scale each axis of `mesh`, and each quarter of each axis, by a random factor.

    The logarithms of the factors are bounded by `axis_log_scale` and `quarter_log_scale`. Left-right symmetry
    is preserved, and so are the directions of axis-aligned edges, which indicate the pose.
    """
    scales = np.exp(
        axis_log_scale * rng.uniform(-1, 1, (3, 1)) + quarter_log_scale * rng.uniform(-1, 1, (3, 4))
    )
    scales[0, 2:] = scales[0, 1::-1]
    axes = [
        np.interp(
            coordinates,
            np.linspace(coordinates.min(), coordinates.max(), 5),
            np.ptp(coordinates) * np.cumsum([0, *quarters]) / 4,
        )
        for coordinates, quarters in zip(np.moveaxis(mesh.corners, -1, 0), scales, strict=True)
    ]
    return Mesh(np.stack(axes, axis=-1), mesh.colours)
