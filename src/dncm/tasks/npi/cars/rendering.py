"""Rendering a mesh from every pose on the CPU with a depth buffer, and caching the images on disk."""

import contextlib
import hashlib
import math
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
lazy import numba

from dncm import cache_folder

SIDE = 64
STEP = 15
AZIMUTHS = range(-75, 76, STEP)  # 0 faces the car's front
ELEVATIONS = range(0, 61, STEP)

_BUFFER_SIDE = 2 * SIDE  # rendered at this side and downsampled, for antialiasing
_DISTANCE = 5.0  # of the camera, in radii of the car
_LIGHT = np.array([0.25, 0.8, 0.55]) / np.linalg.norm([0.25, 0.8, 0.55])

# What `zipfile`, `zlib` and NumPy's parser of headers raise for a missing or damaged file.
_DAMAGED_FILE_ERRORS = (
    *(OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error),
    *(ValueError, SyntaxError, TokenError),
)

type Camera = Callable[[float, float], UInt8[np.ndarray, "side side rgb"]]  # azimuth and elevation


class Mesh(NamedTuple):
    """Triangles with +Y up and +Z forward, at any scale. Colours are sRGB, from 0 to 1."""

    corners: Float[np.ndarray, "triangles 3 xyz"]
    colours: Float[np.ndarray, "triangles rgb"]


def render_views(mesh: Mesh) -> UInt8[np.ndarray, "azimuths elevations side side rgb"]:
    """Return the image of `mesh` at every azimuth and elevation."""

    def render_images() -> UInt8[np.ndarray, "azimuths elevations side side rgb"]:
        camera = create_camera(mesh)
        return np.array([[camera(azimuth, elevation) for elevation in ELEVATIONS] for azimuth in AZIMUTHS])

    return load_or_render(render_images, b"".join(part.tobytes() for part in mesh))


def load_or_render(
    render_images: Callable[[], UInt8[np.ndarray, "*pictures"]], content_key: bytes
) -> UInt8[np.ndarray, "*pictures"]:
    """Return the images cached under `content_key`, or call `render_images` and cache its result.

    A damaged or unwritable cache only costs time.
    """
    key = hashlib.sha256(_hash_source() + content_key)
    file = directory / f"{key.hexdigest()}.npz" if (directory := cache_folder("cars")) else None
    if file:
        with (
            contextlib.suppress(*_DAMAGED_FILE_ERRORS),
            zipfile.ZipFile(file) as stored,
            stored.open("arr_0.npy") as array,
        ):
            return np.lib.format.read_array(array)  # the zip's checksum shows damage
    images = render_images()
    if file:
        with contextlib.suppress(OSError):
            np.savez_compressed(file, images)
    return images


@cache
def _hash_source() -> bytes:
    """Return a hash of this package's source, which is in every key so that edits invalidate the cache."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def create_camera(mesh: Mesh) -> Camera:
    """Return a function that renders `mesh` on white, lit from above its front.

    There is no ground or shadow, which would reveal the pose.
    """
    points = mesh.corners.reshape(-1, 3)
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    points = points / np.sqrt(np.einsum("ij,ij->i", points, points).max())
    first, second, third = points.reshape(-1, 3, 3).swapaxes(0, 1)
    normals = np.cross(second - first, third - first)
    illumination = (normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-20)

    def render_image(azimuth: float, elevation: float) -> UInt8[np.ndarray, "side side rgb"]:
        towards, right, up = _compute_camera_axes(azimuth, elevation)
        inverse_depth = 1 / (_DISTANCE - points @ towards)  # unlike depth, this is linear in screen space
        scale = inverse_depth * np.sqrt(_DISTANCE**2 - 1) * _BUFFER_SIDE / 2
        x = _BUFFER_SIDE / 2 + scale * (points @ right)
        y = _BUFFER_SIDE / 2 - scale * (points @ up)

        palette = np.ones((1 + len(normals), 3), np.float32)
        facing = np.einsum("ij,ij->i", normals, _DISTANCE * towards - first)  # the winding order varies
        palette[1:] = mesh.colours * (0.55 + 0.4 * np.sign(facing) * illumination)[:, None]
        buffer = np.zeros(_BUFFER_SIDE * _BUFFER_SIDE, np.int64)
        _compile_function(_rasterize_triangles)(
            x.reshape(-1, 3), y.reshape(-1, 3), inverse_depth.reshape(-1, 3), buffer
        )
        return _compile_function(_downsample_buffer)(buffer, palette)

    return render_image


@cache
def _compute_camera_axes(azimuth: float, elevation: float) -> tuple[Float[np.ndarray, " xyz"], ...]:
    """Return the unit vectors towards the camera, to its right and to its top."""
    yaw, pitch = np.radians([azimuth, elevation])
    towards = np.array([np.sin(yaw) * np.cos(pitch), np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
    right = np.array([np.cos(yaw), 0, -np.sin(yaw)])
    return towards, right, np.cross(towards, right)


@cache
def _compile_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    return numba.njit(function, nogil=True, error_model="numpy")


def _downsample_buffer(
    buffer: Int[np.ndarray, " pixels"], palette: Float[np.ndarray, "colours rgb"]
) -> UInt8[np.ndarray, "side side rgb"]:
    """Return the image in which each pixel is the mean colour of a 2 × 2 block of `buffer`."""
    image = np.empty((SIDE, SIDE, 3), np.uint8)
    index_mask = 2**32 - 1
    for row in range(SIDE):
        for column in range(SIDE):
            offset = 2 * (row * _BUFFER_SIDE + column)
            a = buffer[offset]
            b = buffer[offset + 1]
            c = buffer[offset + _BUFFER_SIDE]
            d = buffer[offset + _BUFFER_SIDE + 1]
            for i in range(3):
                total = (
                    palette[a & index_mask, i]
                    + palette[b & index_mask, i]
                    + palette[c & index_mask, i]
                    + palette[d & index_mask, i]
                )
                image[row, column, i] = np.rint(np.float32(255 / 4) * total)
    return image


def _rasterize_triangles(
    x: Float[np.ndarray, "triangles 3"],
    y: Float[np.ndarray, "triangles 3"],
    inverse_depth: Float[np.ndarray, "triangles 3"],
    buffer: Int[np.ndarray, " pixels"],
) -> None:
    """Rasterise the triangles into `buffer`, keeping the nearest one at each pixel.

    An entry has the inverse depth in its high 32 bits and the one-based triangle index in its low 32 bits, so
    the maximum selects the nearest triangle. 0 is the background.
    """
    for triangle in range(len(x)):
        a = x[triangle, 0], y[triangle, 0], inverse_depth[triangle, 0]
        b = x[triangle, 1], y[triangle, 1], inverse_depth[triangle, 1]
        c = x[triangle, 2], y[triangle, 2], inverse_depth[triangle, 2]
        top = min(a[1], b[1], c[1])
        bottom = max(a[1], b[1], c[1])
        for row in range(max(math.ceil(top - 0.5), 0), min(math.ceil(bottom - 0.5), _BUFFER_SIDE)):
            # A row's centre line crosses exactly two edges, and the span between them is inside.
            line = row + 0.5
            start = math.inf
            end = -math.inf
            near = 0.0
            far = 0.0
            for (x0, y0, n0), (x1, y1, n1) in ((a, c), (b, a), (c, b)):
                if (y0 <= line) != (y1 <= line):
                    fraction = (line - y0) / (y1 - y0)
                    edge_x = x0 + fraction * (x1 - x0)
                    edge_depth = n0 + fraction * (n1 - n0)
                    start, near = (edge_x, edge_depth) if edge_x < start else (start, near)
                    end, far = (edge_x, edge_depth) if edge_x > end else (end, far)
            if start < end:
                slope = (far - near) / max(end - start, 1e-9)
                for column in range(max(math.ceil(start - 0.5), 0), min(math.ceil(end - 0.5), _BUFFER_SIDE)):
                    quantized_depth = int((near + slope * (column + 0.5 - start)) * 2**30)
                    pixel = np.uint64(row * _BUFFER_SIDE + column)  # unsigned skips Numba's wraparound check
                    buffer[pixel] = max(buffer[pixel], quantized_depth << 32 | (triangle + 1))
