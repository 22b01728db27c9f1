"""Reading a glTF or OBJ file as coloured triangles."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
lazy import trimesh

from dncm import UserError

from .rendering import Mesh

SUFFIXES = (".glb", ".gltf", ".obj")
MAX_BYTES = 100_000_000
MAX_TRIANGLES = 500_000
_GAMMA = 2.2  # of sRGB


def read_mesh(path: Path) -> Mesh:
    """Return all triangles in the file at `path`, with the transforms of its scene graph applied."""
    if not find_spec("trimesh"):
        raise UserError('Reading meshes needs trimesh. Install dncm with its extra: pip install ".[cars]"')

    def make_error(cause: str) -> UserError:
        return UserError(
            f"Cannot use the mesh {path}: {cause}. Export it again, or remove it from the directory."
        )

    try:
        if path.stat().st_size > MAX_BYTES:
            raise make_error(f"its size exceeds the limit of {MAX_BYTES:,} bytes")
        scene = trimesh.load_scene(path, process=False)
        nodes = (scene.graph[node] for node in scene.graph.nodes_geometry)
        geometries = [(scene.geometry[name], transform) for transform, name in nodes]
        parts = [(part, transform) for part, transform in geometries if len(getattr(part, "faces", ()))]
        if not 0 < sum(len(part.faces) for part, _ in parts) <= MAX_TRIANGLES:
            raise make_error(
                f"it has more than {MAX_TRIANGLES:,} triangles" if parts else "it has no triangles"
            )
        transformed = [
            trimesh.transform_points(part.vertices, transform)[part.faces] for part, transform in parts
        ]
        corners = np.concatenate(transformed)
        is_gltf = path.suffix.lower() != ".obj"
        colours = np.concatenate([_compute_colours(part, is_gltf) for part, _ in parts])
    except UserError:
        raise
    except Exception as error:  # trimesh raises arbitrary types, and decodes textures on first use
        raise make_error(f"it cannot be read as {path.suffix} ({type(error).__name__}: {error})") from error
    if not np.isfinite(corners).all() or not np.ptp(corners.reshape(-1, 3), axis=0).any():
        raise make_error("its corners are not finite, or are all one point")
    return Mesh(corners, colours)


def _compute_colours(part: trimesh.Trimesh, is_gltf: bool) -> Float[np.ndarray, "triangles rgb"]:
    """Return one sRGB colour per triangle. In glTF, linear vertex colours multiply the material's."""
    visual: Any = part.visual  # its class depends on its `kind`
    if visual.kind == "texture":
        colours = _compute_material_colours(visual, part.faces)
        vertex_colours = visual.vertex_attributes.get("color")
    elif is_gltf and visual.kind == "vertex":
        colours = np.ones((len(part.faces), 3))  # the default material
        vertex_colours = visual.vertex_colors
    else:
        return visual.face_colors[:, :3] / 255
    if vertex_colours is None:
        return colours
    linear = trimesh.visual.color.to_float(vertex_colours)[part.faces, :3].mean(axis=1)
    return colours * linear.clip(0, 1) ** (1 / _GAMMA)


def _compute_material_colours(
    visual: trimesh.visual.TextureVisuals, faces: Int[np.ndarray, "triangles 3"]
) -> Float[np.ndarray, "triangles rgb"]:
    """Return the material's colour times its texture's colour at the centroid of each triangle."""
    material = visual.material
    if hasattr(material, "baseColorFactor"):  # glTF keeps this factor linear, and its textures in sRGB
        factor = material.baseColorFactor
        image = material.baseColorTexture
        colour = np.ones(3) if factor is None else (factor[:3] / 255) ** (1 / _GAMMA)
    else:
        image = material.image
        colour = material.diffuse[:3] / 255 if image is None else np.ones(3)
    if image is None or visual.uv is None:
        return np.tile(colour, (len(faces), 1))
    texels = np.asarray(image.convert("RGB"))[::-1]
    u, v = (visual.uv[faces].mean(axis=1) % 1).T
    height, width, _ = texels.shape
    return colour * texels[(v * height).astype(int) % height, (u * width).astype(int) % width] / 255
