"""The cars of a run: a directory of mesh files, or generated cars."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
lazy from scipy.sparse.csgraph import connected_components

from dncm import Symbol, UserError, brief, unknown_name

from .generated import generate_car, generate_training_car
from .mesh_file import SUFFIXES, read_mesh
from .rendering import AZIMUTHS, ELEVATIONS, Mesh, create_camera, load_or_render, render_views
from .solids import randomize_shape

GENERATED_CAR_COUNT = 600
MAX_MESHES = 1000
_FOLD_COUNT = 3
_BLOCK_SIZE = 40  # generated variants per cache file
_MIN_FAMILY_OVERLAP = 0.92  # intersection over union of two cars' silhouettes, over all poses


class CarDataset:
    """Cars by name. A mesh is named by its path in `directory`, and a generated car `generated/NUMBER`.

    Training also uses variants (see `format_variant_name`), which a user's problem cannot name.
    """

    def __init__(self, directory: str | None) -> None:
        self.directory = directory
        self.get_views = lru_cache(64)(lambda name: render_views(self._get_mesh(name)))
        self._get_camera = lru_cache(8)(lambda name: create_camera(self._get_mesh(name)))
        self._get_mesh = lru_cache(64)(self._make_mesh)

    @cached_property
    def names(self) -> Sequence[str]:
        return list(self._files) if self.directory else list_generated_names()

    def get_image(self, name: str, azimuth: int, elevation: int) -> UInt8[np.ndarray, "side side rgb"]:
        """Return the image of the car `name` at the angle indices `azimuth` and `elevation`.

        A variant is used at few poses, so only those are rendered.
        """
        original, is_variant, variant_number = name.partition(" ")
        if not is_variant:
            return self.get_views(name)[azimuth, elevation]
        pose = AZIMUTHS[azimuth], ELEVATIONS[elevation]
        if original or pose not in (poses := list_variant_poses(int(variant_number))):
            return self._get_camera(name)(*pose)
        block, index = divmod(int(variant_number), _BLOCK_SIZE)
        return _render_variant_block(block)[index, poses.index(pose)]

    def find_matches(self, car: Symbol) -> list[str]:
        """Return the name `car` if it exists, or else all names whose last path components are `car`."""
        if str(car) in self.names:
            return [str(car)]
        return [name for name in self.names if name.endswith(f"/{car}")]

    def resolve_name(self, car: Symbol) -> str:
        """Return the full name of `car`. An integer that matches no name is an index into `names`."""
        matches = self.find_matches(car)
        if len(matches) == 1:
            return matches[0]
        if not matches and isinstance(car, int) and 0 <= car < len(self.names):
            return self.names[car]
        if matches or (self.directory and isinstance(car, str)):
            raise unknown_name("car", car, matches or self.names)
        raise UserError(f"There is no car {brief(car)}. Give a number from 0 to {len(self.names) - 1}.")

    def select_training_cars(self, seed: int) -> list[str]:
        """Return the cars outside the fold that `seed` holds out.

        Whole families are assigned to three folds, so three consecutive seeds test every car.
        """
        folds: list[list[str]] = [[] for _ in range(_FOLD_COUNT)]
        for family in sorted(self.group_families(), key=len, reverse=True):
            min(folds, key=len).extend(family)
        nonempty_folds = [fold for fold in folds if fold]
        held_out = nonempty_folds[seed % len(nonempty_folds)] if len(nonempty_folds) > 1 else []
        return [name for name in self.names if name not in held_out]

    def group_families(self) -> list[list[str]]:
        """Return groups of cars whose file names start with the same word, or whose silhouettes match."""
        silhouettes = [(self.get_views(name)[:, :, ::2, ::2] < 255).any(axis=-1) for name in self.names]
        masks = np.array(silhouettes, np.float32).reshape(len(silhouettes), -1)
        intersections = masks @ masks.T
        is_similar = intersections >= _MIN_FAMILY_OVERLAP * (
            intersections.diagonal()[:, None] + intersections.diagonal()[None, :] - intersections
        )
        prefixes = np.array([re.sub(r"[-_][^/]*$", "", name).lower() for name in self.names])
        family_count, labels = connected_components(is_similar | (prefixes[:, None] == prefixes[None, :]))
        return [list(compress(self.names, labels == family)) for family in range(family_count)]

    @cached_property
    def _files(self) -> dict[str, Path]:
        directory = Path(self.directory or "")
        if not directory.is_dir():
            raise UserError(f"There is no directory of meshes at {directory}. Set --meshes to one.")
        files: dict[str, Path] = {}
        for path in sorted(directory.rglob("*"), key=Path.as_posix):
            parts = path.relative_to(directory).with_suffix("").parts
            is_hidden = any(part[0] == "." for part in parts)
            if path.suffix.lower() in SUFFIXES and not path.is_dir() and not is_hidden:
                name = re.sub(r'[\s,;"]+', "_", "/".join(parts))  # a name is one symbol of a problem
                if name in files:
                    raise UserError(f"{files[name]} and {path} would both be the car {name}. Keep one.")
                files[name] = path
        if not 0 < len(files) <= MAX_MESHES:
            raise UserError(
                f"{directory} holds {len(files):,} .glb, .gltf or .obj files. Give 1 to {MAX_MESHES:,}."
            )
        return files

    def _make_mesh(self, name: str) -> Mesh:
        if " " in name:
            original, number = name.split(" ")
            return _build_variant(int(number), self._get_mesh(original) if original else None)
        if self.directory and name in self._files:
            return read_mesh(self._files[name])
        return generate_car(int(name.removeprefix("generated/")))


def format_variant_name(number: int, mesh: str = "") -> str:
    """Return the name of a variant of `mesh`, or of a generated training car if `mesh` is empty.

    Only the names of variants contain a space.
    """
    return f"{mesh} {number:04}"  # zero-padded: rendering in name order then visits one block at a time


def list_variant_poses(number: int) -> list[tuple[int, int]]:
    """Return the poses of variant `number` in degrees: one side at one elevation, then the front."""
    side = (-1) ** number
    side_elevation = ELEVATIONS[number % len(ELEVATIONS)]
    return [(azimuth, side_elevation) for azimuth in AZIMUTHS if side * azimuth > 0] + [
        (0, elevation) for elevation in ELEVATIONS
    ]


def _build_variant(number: int, original: Mesh | None) -> Mesh:
    rng = np.random.default_rng([1, number])  # independent of the stream of `generate_car(number)`
    return randomize_shape(original or generate_training_car(rng), rng)


@lru_cache(1)
def _render_variant_block(block: int) -> UInt8[np.ndarray, "cars poses side side rgb"]:
    """Return the images of the generated variants in `block`, each at its `list_variant_poses`."""

    def render_images() -> UInt8[np.ndarray, "cars poses side side rgb"]:
        cameras = {
            n: create_camera(_build_variant(n, None))
            for n in range(block * _BLOCK_SIZE, (block + 1) * _BLOCK_SIZE)
        }
        return np.array([[camera(*pose) for pose in list_variant_poses(n)] for n, camera in cameras.items()])

    return load_or_render(render_images, f"practice {block}".encode())


def list_generated_names() -> list[str]:
    return [f"generated/{number}" for number in range(GENERATED_CAR_COUNT)]
