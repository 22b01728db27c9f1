"""Moving the camera to a target pose: first sideways, then up or down."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import field_validator

from dncm import ACT, NPI, ExactNPI, Programs, ProgramTask, Settings, Symbol, UserError, Word

from .dataset import CarDataset, format_variant_name, list_variant_poses
from .rendering import AZIMUTHS, ELEVATIONS, STEP
from .turntable import DOWN, LEFT, RIGHT, UP, Poses, Turntable


def count_steps_right(npi: ExactNPI) -> int:
    return npi.seen.target_azimuth - npi.seen.view.azimuth


def count_steps_up(npi: ExactNPI) -> int:
    return npi.seen.target_elevation - npi.seen.view.elevation


def run_goto(npi: ExactNPI) -> None:
    npi.call("HGOTO")
    npi.tail_call("VGOTO")


def run_hgoto(npi: ExactNPI) -> None:
    if count_steps_right(npi):
        npi.tail_call("RGOTO" if count_steps_right(npi) > 0 else "LGOTO")


def run_vgoto(npi: ExactNPI) -> None:
    if count_steps_up(npi):
        npi.tail_call("UGOTO" if count_steps_up(npi) > 0 else "DGOTO")


def move_recursively(move: int, count_remaining_steps: Callable[[ExactNPI], int], npi: ExactNPI) -> None:
    if count_remaining_steps(npi):
        npi.call(ACT, move)
        npi.tail_call(npi.program)


def move_iteratively(move: int, count_remaining_steps: Callable[[ExactNPI], int], npi: ExactNPI) -> None:
    while count_remaining_steps(npi):
        npi.call(ACT, move)


def build_teacher(run_moves: Callable[[int, Callable[[ExactNPI], int], ExactNPI], None]) -> Programs:
    """Return the teacher whose four directional programs repeat their move by `run_moves`."""
    return Programs(
        GOTO=run_goto,
        HGOTO=run_hgoto,
        LGOTO=partial(run_moves, LEFT, count_steps_right),
        RGOTO=partial(run_moves, RIGHT, count_steps_right),
        VGOTO=run_vgoto,
        UGOTO=partial(run_moves, UP, count_steps_up),
        DGOTO=partial(run_moves, DOWN, count_steps_up),
    )


def compute_moves(problem: Sequence[Any]) -> list[int]:
    """Return the moves from the problem's pose to its target, horizontal ones first."""
    _, azimuth, elevation, target_azimuth, target_elevation = problem
    right = (target_azimuth - azimuth) // STEP
    up = (target_elevation - elevation) // STEP
    return [RIGHT if right > 0 else LEFT] * abs(right) + [UP if up > 0 else DOWN] * abs(up)


@cache
def list_pose_pairs(size: int) -> list[tuple[int, ...]]:
    """Return every (azimuth, elevation, target azimuth, target elevation) within `size` moves."""
    pose_pairs = product(AZIMUTHS, ELEVATIONS, AZIMUTHS, ELEVATIONS)
    return [angles for angles in pose_pairs if len(compute_moves([None, *angles])) <= size]


def sample_problem(cars: Sequence[str], rng: np.random.Generator, size: int) -> list[Symbol]:
    candidates = list_pose_pairs(size)
    return [cars[int(rng.integers(len(cars)))], *candidates[rng.integers(len(candidates))]]


def sample_training_problem(
    cars: Sequence[str], variants: Sequence[str], rng: np.random.Generator, size: int
) -> list[Symbol]:
    """Return a training problem: usually one that moves from a pose of one of the `variants` to its front.

    Elevation is hardest to estimate from the front, where a tall car resembles a long one seen from above.
    Each variant is restricted to its `list_variant_poses`, to bound the rendering time.
    """
    if rng.random() < _UNRESTRICTED_FRACTION:
        return sample_problem(cars, rng, size)
    number = int(rng.integers(len(variants)))
    candidates = _list_pairs_to_front(size, tuple(list_variant_poses(number)))
    return [variants[number], *candidates[rng.integers(len(candidates))]]


@cache
def _list_pairs_to_front(size: int, poses: tuple[tuple[int, int], ...]) -> list[tuple[int, ...]]:
    """Return the pose pairs from an azimuth in `poses`, at the first pose's elevation, to the front."""
    starts = {(azimuth, poses[0][1]) for azimuth, _ in poses}
    return [angles for angles in list_pose_pairs(size) if angles[:2] in starts and angles[2] == 0]


class CarSettings(Settings):
    """A directory of `meshes` that replace the generated cars, and the `seen_cars` to train on."""

    meshes: str | Path | None = None
    seen_cars: tuple[str, ...] | None = None

    @field_validator("seen_cars", mode="before")
    @classmethod
    def _split_names(cls, names: object) -> object:
        return names.split(",") if isinstance(names, str) else names


@dataclass(frozen=True, kw_only=True, eq=False)
class CarTask(ProgramTask):
    """Generates problems on `cars`, a subset of `dataset`. A user's problem may name any car in `dataset`."""

    dataset: CarDataset
    cars: Sequence[str]
    seen_cars: tuple[str, ...] | None = None  # the meshes to train on, set by `prepared`
    trace_count: int | None = None  # the setting `examples` or `traces`, if given

    @property
    def own_settings(self) -> CarSettings:
        return CarSettings(meshes=self.dataset.directory, seen_cars=self.seen_cars)

    @property
    def notation(self) -> Poses:
        return Poses()

    def start(self, problem: Word) -> Turntable:
        car = problem[0] if problem[0] in self._resolved_names else self.dataset.resolve_name(problem[0])
        return Turntable((car, *problem[1:]), self.dataset)

    def prepared(self, settings: Mapping[str, Any]) -> CarTask:
        meshes = settings.get("meshes")
        seen_cars = settings.get("seen_cars")
        trace_count = settings.get("examples") or settings.get("traces")
        if not meshes:
            if seen_cars:
                raise UserError("The setting seen_cars requires meshes. Set --meshes to their directory.")
            return replace(self, seen_cars=(), trace_count=trace_count)
        dataset = CarDataset(os.path.abspath(meshes))  # noqa: PTH100
        # The run records them, so that the split survives changes to the directory.
        seen_cars = tuple(dataset.select_training_cars(settings["seed"]) if seen_cars is None else seen_cars)
        task = replace(
            self._restrict_cars(seen_cars), dataset=dataset, seen_cars=seen_cars, trace_count=trace_count
        )
        return replace(task, validate=lambda problem: dataset.resolve_name(problem[0]))

    def practice(self) -> ProgramTask:
        """Return the training task. A few meshes are too little data, so two in three cars are generated."""
        selected_cars = [self.dataset.resolve_name(name) for name in self.cars]
        generated_cars = [name for name in _TRAINING_CARS if name not in self.dataset.names]
        cars = selected_cars * max(1, len(generated_cars) // max(1, 2 * len(selected_cars))) + generated_cars
        variant_count = min(_VARIANT_COUNT, self.trace_count or _VARIANT_COUNT)
        mesh_variant_count = variant_count // 3 if self.dataset.directory and selected_cars else 0
        originals = [""] * (variant_count - mesh_variant_count) + [
            selected_cars[index * len(selected_cars) // mesh_variant_count]
            for index in range(mesh_variant_count)
        ]
        variants = list(map(format_variant_name, range(variant_count), originals, strict=True))
        return replace(self, cars=cars + variants, generate=partial(sample_training_problem, cars, variants))

    def splits(self) -> Mapping[str, CarTask]:
        seen_cars = {name for car in self.cars for name in self.dataset.find_matches(car)}
        groups = {
            "seen": [name for name in self.dataset.names if name in seen_cars],
            "unseen": [name for name in self.dataset.names if name not in seen_cars],
        }
        return {name: self._restrict_cars(cars) for name, cars in groups.items() if cars}

    def _restrict_cars(self, cars: Sequence[str]) -> CarTask:
        return replace(self, cars=cars, generate=partial(sample_problem, cars))

    @cached_property
    def _resolved_names(self) -> frozenset[Symbol]:
        """The names that need no resolving, including the generated cars and variants of `practice`."""
        variants = {car for car in self.cars if " " in car}
        return frozenset(self.cars) & {*self.dataset.names, *_TRAINING_CARS} | variants


_TRAINING_CAR_COUNT = 500
_VARIANT_COUNT = 7000
_UNRESTRICTED_FRACTION = 0.2  # of training problems: these use any pose pair, and no variant
_GENERATED_DATASET = CarDataset(None)
_TRAINING_CARS = _GENERATED_DATASET.names[:_TRAINING_CAR_COUNT]

task = CarTask(
    name="npi/cars",
    description="the moves to a target pose, from pixels: 0 left, 1 right, 2 up, 3 down",
    sizes=range(1, 15),
    test_sizes=(4, 14),
    dataset=_GENERATED_DATASET,
    cars=_TRAINING_CARS,
    generate=partial(sample_problem, _TRAINING_CARS),
    validate=lambda problem: _GENERATED_DATASET.resolve_name(problem[0]),
    specification=compute_moves,
    environment=Turntable,
    slots=("GOTO", "HGOTO", "LGOTO", "RGOTO", "VGOTO", "UGOTO", "DGOTO"),
    run_limit=lambda length: 100,
    examples=40_000,
    teachers={
        NPI: {"recursive": build_teacher(move_recursively), "looping": build_teacher(move_iteratively)}
    },
    settings={NPI: {"steps": 6000, "decay": 0.7}},
)
