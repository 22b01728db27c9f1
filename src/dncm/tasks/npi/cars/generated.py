"""Procedural low-polygon cars, each determined by its number.

The order of the random draws defines the cars, so it must not change.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .rendering import Mesh
from .solids import bevel_edges, build_box, build_disc, build_prism, join_meshes, mirror_mesh

_SECTION_COUNT = 10  # of a smooth body


def generate_car(number: int) -> Mesh:
    """Return the car `generated/NUMBER`. Problems refer to it by `number`, so it must never change."""
    return join_meshes(_generate_parts(np.random.default_rng(number)))


def generate_training_car(rng: np.random.Generator) -> Mesh:
    """Return a random car in one of three styles, so that an encoder cannot take style as a cue for pose."""
    style = rng.choice(["sharp", "bevelled", "smooth"], p=[0.4, 0.3, 0.3])
    depth = rng.uniform(0.05, 0.2)
    parts = _generate_smooth_parts(rng) if style == "smooth" else _generate_parts(rng)
    return (
        join_meshes(bevel_edges(part, depth) for part in parts) if style == "bevelled" else join_meshes(parts)
    )


def _generate_parts(rng: np.random.Generator) -> Iterator[Mesh]:
    """Yield the convex parts of a vehicle about 2 units wide.

    Proportions vary widely, so that they carry little information about the pose.
    """
    uniform = rng.uniform
    kind = str(rng.choice(["saloon", "saloon", "van", "pickup", "lorry", "racer", "tractor"]))
    paint = uniform(0.1, 1, 3)
    glass = uniform(0.1, 1) * np.array([0.75, 0.9, 1])
    trim = uniform(0.15, 0.9) * np.ones(3)
    tyre = uniform(0.08, 0.35) * np.ones(3)
    front = uniform(1.2, 1.8 if kind == "tractor" else 2.6)
    wheel_radius = uniform(0.28, 0.55)
    floor = wheel_radius * uniform(0.4, 1)
    waist = floor + (uniform(0.3, 0.6) if kind == "racer" else uniform(0.45, 1.05))
    roof = waist + {"racer": uniform(0.2, 0.5), "tractor": uniform(0.7, 1.3)}.get(kind, uniform(0.35, 1))
    nose = waist - uniform(0, 0.5) * (waist - floor)
    half_width = uniform(0.4, 0.75) if kind in ("racer", "tractor") else uniform(0.85, 1)

    bonnet = front * uniform(0.3, 0.9)
    body = [(-front, floor), (front, floor), (front, nose), (bonnet, waist), (-front, waist)]
    yield build_prism(body, half_width, half_width * uniform(0.75, 1), paint)
    screen_range = {"saloon": (0.2, 0.6), "racer": (0, 0.5), "tractor": (0, 0.3)}.get(kind, (0.4, 0.95))
    screen = front * uniform(*screen_range)
    backs = {"saloon": -front * uniform(0.6, 1), "van": -front}
    back = backs.get(kind, max(-front, screen - uniform(1.1, 1.7)))
    rake, tail = (screen - back) * uniform(0, [0.35, 0.25 if kind == "saloon" else 0.1])
    cabin_bottom_half_width = uniform(0.55, 0.8) if kind == "tractor" else half_width * 0.85
    cabin_top_half_width = cabin_bottom_half_width * uniform(0.7, 1)
    cabin = [(back, waist), (screen, waist), (screen - rake, roof), (back + tail, roof)]
    yield build_prism(cabin, cabin_bottom_half_width, cabin_top_half_width, glass)
    yield build_box(
        back + tail,
        screen - rake,
        roof,
        roof + uniform(0.04, 0.15),
        cabin_top_half_width,
        rng.choice([paint, trim]),
    )
    for fraction in (0, uniform(0.35, 0.6), 1):
        foot = back + fraction * (screen - back)
        head = back + tail + fraction * (screen - rake - back - tail)
        pillar = [(foot - 0.07, waist), (foot + 0.07, waist), (head + 0.07, roof), (head - 0.07, roof)]
        yield from mirror_mesh(
            build_prism(pillar, 0.05, 0.05, paint, lean=cabin_top_half_width - cabin_bottom_half_width),
            cabin_bottom_half_width,
        )

    if kind == "lorry":
        load_top = roof + uniform(-0.2, 0.7)
        yield build_box(-front, back - 0.1, waist, load_top, uniform(0.9, 1.1), uniform(0.2, 1, 3))
    if kind == "pickup":
        yield from mirror_mesh(build_box(-front, back, waist, waist + uniform(0.1, 0.3), 0.06, paint), 0.85)
    if kind == "racer":
        yield build_box(-front, 0.4 - front, waist + 0.2, waist + 0.3, 1, trim)
    if rng.random() < 0.3:
        middle = (back + tail + screen - rake) / 2
        yield build_box(
            middle - 0.15, middle + 0.15, roof, roof + 0.28, uniform(0.2, 0.6), uniform(0.1, 1, 3)
        )
    for _ in range(rng.integers(4)):  # racks, ploughs, mirrors, loads
        forward = uniform(-1.2, 1.3) * front
        up = uniform(floor, waist)
        half_length, height, part_half_width = uniform(0.08, 0.5, 3)
        upper = forward + uniform(-0.3, 0.3)  # the centre of the top face, whose offset shears the part
        base = [(forward - half_length, up), (forward + half_length, up)]
        profile = [*base, (upper + half_length, up + height), (upper - half_length, up + height)]
        yield from mirror_mesh(
            build_prism(profile, part_half_width, part_half_width, rng.choice([paint, trim])),
            uniform(0, 1 - part_half_width),
        )

    bumper = floor + uniform(0.08, 0.3)
    lamp = uniform(0.08, 0.2)
    yield build_box(-front - 0.08, front + uniform(0.02, 0.2), floor - 0.02, bumper, half_width + 0.02, trim)
    yield build_box(front, front + 0.02, bumper, nose - 0.05, half_width * uniform(0.2, 0.45), tyre)
    light = [1, 0.9, uniform(0.3, 1)]
    yield from mirror_mesh(build_box(front, front + 0.04, nose - 0.18, nose, lamp, light), half_width * 0.7)
    track = uniform(0.8, 1)
    tread = uniform(0.12, 0.28)
    axle = front * uniform(0.5, 0.7)
    hub = rng.choice([paint, trim, trim])
    for forward, radius in (
        (axle, wheel_radius),
        (-axle, wheel_radius * (uniform(1.2, 1.8) if kind == "tractor" else 1)),
    ):
        yield from mirror_mesh(build_disc(forward, radius, radius, tread, tyre), track)
        yield from mirror_mesh(build_disc(forward, radius, radius * 0.55, tread + 0.02, hub), track)


def _generate_smooth_parts(rng: np.random.Generator) -> Iterator[Mesh]:
    """Yield the parts of a vehicle whose body is lofted over rounded sections, with painted windows."""
    uniform = rng.uniform
    is_tall = rng.random() < 0.4
    front = uniform(1.3, 2.5)
    floor = uniform(0.15, 0.4)
    waist = uniform(0.7, 1.3)
    roof = waist + uniform(0.4, 1.3 if is_tall else 0.7)
    taper = uniform(0.6, 0.95)
    paint = uniform(0.1, 1, 3)
    glass = uniform(0.1, 0.9) * np.array([0.8, 0.9, 1])
    forward = front * np.sort([-1, -0.93, *uniform(-0.85, 0.85, _SECTION_COUNT - 4), 0.93, 1])
    rear_window = rng.integers(4)
    screen = rng.integers(5, 8)
    tops = waist * uniform(0.93, 1.03, _SECTION_COUNT)
    widths = np.ones(_SECTION_COUNT)
    tops[rear_window + 1 : screen + 1] = roof
    tops[-2:] *= np.cumprod(uniform(0.72, 1, 2))
    widths[[0, -1]] = uniform(0.7, 0.95)

    sections = []
    for top, width, section_forward in zip(tops, widths, forward, strict=True):
        belt = min(waist, top - 0.08)
        upper = taper if top == roof else 0.88
        across = width * np.array([0, 0.85, 1, 1, upper + 0.03, upper - 0.1, 0])
        up = [floor, floor, floor + 0.12, belt - 0.05, top - 0.08, top, top + 0.03]
        sections.append(np.column_stack([across, up, np.full(len(up), section_forward)]))
    triangles = [
        (end[0], end[i], end[i + 1], paint) for end in (sections[0], sections[-1]) for i in range(1, 6)
    ]
    for index, (back, ahead) in enumerate(pairwise(sections)):
        windows = {3: rear_window < index < screen, 5: index in (rear_window, screen)}
        for i in range(6):
            colour = glass if windows.get(i) else paint / 2 if i < 2 else paint
            triangles += [
                (back[i], back[i + 1], ahead[i + 1], colour),
                (back[i], ahead[i + 1], ahead[i], colour),
            ]
    yield from mirror_mesh(Mesh(np.array(triangles)[:, :3], np.array(triangles)[:, 3]), 0)

    wheel_radius = uniform(0.3, 0.55)
    track = uniform(0.75, 1.05)
    tread = uniform(0.13, 0.25)
    for axle in (0.62 * front, -0.62 * front):
        yield from mirror_mesh(build_disc(axle, wheel_radius, wheel_radius, tread, [0.15] * 3), track)
        yield from mirror_mesh(
            build_disc(axle, wheel_radius, wheel_radius / 2, tread + 0.02, [0.8] * 3), track
        )
    yield from mirror_mesh(
        build_box(front, front + 0.03, tops[-1] - 0.25, tops[-1] - 0.1, 0.15, [1, 1, 0.8]), 0.5
    )
    yield build_box(front, front + 0.1, floor, floor + 0.15, 0.8, [0.4] * 3)
    if rng.random() < 0.5:  # mirrors
        yield from mirror_mesh(
            build_box(forward[screen], forward[screen] + 0.1, waist, waist + 0.15, 0.1, paint), 1.1
        )
    if is_tall and rng.random() < 0.6:  # a load
        yield build_box(
            -front, uniform(-0.3, 0.3), waist, roof + uniform(0, 0.6), uniform(0.8, 1.1), uniform(0.2, 1, 3)
        )
