"""The car environment: a camera that moves around a car in steps of 15 degrees."""

from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import UInt8

from dncm import ACT, Call, Environment, Notation, Observation, Scene, UserError, Word, brief

from .dataset import CarDataset
from .rendering import AZIMUTHS, ELEVATIONS, SIDE, STEP

MOVES = LEFT, RIGHT, UP, DOWN = range(4)
_ANGLES = {
    "azimuth": AZIMUTHS,
    "elevation": ELEVATIONS,
    "target azimuth": AZIMUTHS,
    "target elevation": ELEVATIONS,
}


class Poses(Notation):
    """A problem is a car, its azimuth and elevation in degrees, and the target's."""

    def check(self, word: Word) -> None:
        if len(word) != 1 + len(_ANGLES):
            raise UserError(
                f"The problem has {len(word)} parts. Give a car, its azimuth and elevation, and the "
                "target's, as in: 0 30 45 0 15"
            )
        for angle, (name, allowed) in zip(word[1:], _ANGLES.items(), strict=True):
            if type(angle) is not int or angle not in allowed:
                raise UserError(
                    f"The {name} cannot be {brief(angle)}. "
                    f"Give a multiple of {STEP} from {allowed[0]} to {allowed[-1]}."
                )


class CarView(NamedTuple):
    """A car from one pose. A model receives only `pixels`. A teacher reads the pose, as angle indices."""

    dataset: CarDataset
    car: str
    azimuth: int
    elevation: int

    @property
    def pose(self) -> tuple[int, int]:
        return self.azimuth, self.elevation

    @property
    def pixels(self) -> UInt8[np.ndarray, "side side rgb"]:
        return self.dataset.get_image(self.car, self.azimuth, self.elevation)


class Turntable(Environment):
    """A move past the last angle leaves the camera unchanged, but is still part of the answer."""

    name: ClassVar = "cars"
    fields: ClassVar = {"target_azimuth": len(AZIMUTHS), "target_elevation": len(ELEVATIONS)}
    picture_side: ClassVar = SIDE

    def __init__(self, problem: Word, dataset: CarDataset) -> None:
        angles = zip(problem[1:], _ANGLES.values(), strict=True)
        indices = [allowed.index(int(angle)) for angle, allowed in angles]
        self._view = CarView(dataset, str(problem[0]), *indices[:2])
        self._target = indices[2:]
        self._moves: list[int] = []

    def observe(self) -> Observation:
        return *self._target, self._view

    def act(self, move: int, _: int, __: int, /) -> None:
        if move in MOVES:
            self._moves.append(move)
            dataset, car, azimuth, elevation = self._view
            azimuth = min(max(azimuth + (move == RIGHT) - (move == LEFT), 0), len(AZIMUTHS) - 1)
            elevation = min(max(elevation + (move == UP) - (move == DOWN), 0), len(ELEVATIONS) - 1)
            self._view = CarView(dataset, car, azimuth, elevation)

    def answer(self) -> Word:
        return tuple(self._moves)

    def scene(self) -> Scene:
        view = self._view
        (azimuth, elevation) = self._target
        pose = f"{AZIMUTHS[view.azimuth]}°, {ELEVATIONS[view.elevation]}°"
        target = f"{AZIMUTHS[azimuth]}°, {ELEVATIONS[elevation]}°"
        return Scene(pixels=view.pixels, caption=f"at {pose}; target {target}")

    def describe(self, call: Call) -> str:
        if call.program == ACT and call.arguments[0] in MOVES:
            return f"ACT {('left', 'right', 'up', 'down')[call.arguments[0]]}"
        return str(call)
