import json

import numpy as np
import pytest
import trimesh
from helpers import make_spec
from PIL import Image

import dncm
from dncm.runs.directory import RunDirectory
from dncm.tasks.npi.cars import dataset, rendering, turning
from dncm.tasks.npi.cars.generated import generate_car
from dncm.tasks.npi.cars.mesh_file import read_mesh
from dncm.tasks.npi.cars.rendering import Mesh, create_camera, render_views

RED = [1.0, 0, 0]
BLUE = [0, 0, 1.0]


def save_mesh(path, mesh):
    faces = np.arange(3 * len(mesh.corners)).reshape(-1, 3)
    path.parent.mkdir(exist_ok=True)
    gamma = 1 if path.suffix == ".obj" else 2.2  # the vertex colours of glTF are linear
    colours = np.repeat(255 * mesh.colours**gamma, 3, axis=0).round().astype(np.uint8)
    trimesh.Trimesh(mesh.corners.reshape(-1, 3), faces, vertex_colors=colours, process=False).export(path)


@pytest.fixture
def few_generated_cars(monkeypatch):
    monkeypatch.setattr(turning, "_TRAINING_CARS", turning._TRAINING_CARS[:2])
    monkeypatch.setattr(turning, "_VARIANT_COUNT", 15)


def test_depth_buffer_ignores_triangle_order_and_winding():
    """Two triangles that cross: the red one is nearer on the right."""
    red = np.array([[-1, -1, -0.3], [1, -1, 0.3], [0, 1, 0]])
    mesh = Mesh(np.array([red, red * [1, 1, -1]]), np.array([RED, BLUE]))
    picture = create_camera(mesh)(0, 0)
    assert (picture[44, 24].argmax(), picture[44, 40].argmax(), picture[2, 2].tolist()) == (2, 0, [255] * 3)
    reordered = Mesh(100 * mesh.corners[::-1, ::-1] + 7, mesh.colours[::-1])
    assert np.mean(create_camera(reordered)(0, 0) != picture) < 0.01


def test_views_are_distinct_and_tolerate_damaged_or_unwritable_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DNCM_CACHE", str(tmp_path / "cache"))
    car = generate_car(0)
    pictures = render_views(car)
    assert len({picture.tobytes() for row in pictures for picture in row}) == 55
    (file,) = (tmp_path / "cache").rglob("*.npz")
    content = bytearray(file.read_bytes())
    with monkeypatch.context() as patch:
        patch.delattr(rendering, "create_camera")
        np.testing.assert_array_equal(render_views(car), pictures)
    for index in [*range(0, 150, 3), len(content) // 2, *range(-90, 0)]:  # headers, data and directory
        damaged = content.copy()
        damaged[index] ^= 0x29
        file.write_bytes(damaged)
        np.testing.assert_array_equal(render_views(car), pictures)
    monkeypatch.setenv("DNCM_CACHE", str(file))
    np.testing.assert_array_equal(render_views(car), pictures)


@pytest.mark.parametrize("name", ["car.glb", "car.gltf", "car.obj"])
def test_mesh_file_round_trip_preserves_rendering(tmp_path, name):
    car = generate_car(1)
    save_mesh(tmp_path / name, car)
    assert (
        np.abs(
            create_camera(read_mesh(tmp_path / name))(30, 15) - create_camera(car)(30, 15).astype(int)
        ).mean()
        < 0.5
    )


def test_node_transforms_textures_and_linear_colours_are_applied(tmp_path):
    texture = Image.fromarray(np.uint8([[[255, 0, 0]], [[0, 0, 255]]]))  # red above blue
    scene = trimesh.Scene()
    for shift, material in enumerate([{"baseColorTexture": texture}, {"baseColorFactor": [0.218, 0, 1, 1]}]):
        visual = trimesh.visual.TextureVisuals(
            [[0.5, 0.9]] * 3, trimesh.visual.material.PBRMaterial(**material)
        )
        moved = trimesh.transformations.translation_matrix([10 * shift, 0, 0])
        scene.add_geometry(trimesh.Trimesh(np.eye(3), [[0, 1, 2]], visual=visual), transform=moved)
    scene.export(tmp_path / "two.glb")
    corners, colours = read_mesh(tmp_path / "two.glb")
    order = corners[:, 0, 0].argsort()
    assert corners[order, 0, 0].tolist() == [1, 11]
    np.testing.assert_allclose(colours[order], [RED, [0.5, 0, 1]], atol=0.01)


@pytest.mark.parametrize(("factor", "expected"), [(None, [0.5, 1, 1]), ([1, 0.218, 0, 1], [0.5, 0.5, 0])])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_gltf_vertex_colours_are_linear_and_multiply_the_material(tmp_path, factor, expected, dtype):
    scale, component_type = {np.uint8: (255, 5121), np.uint16: (65535, 5123), np.float32: (1, 5126)}[dtype]
    positions = np.eye(3, dtype=np.float32).tobytes()
    colours = np.array(
        scale * np.array([[0.118, 1, 1, 1], [0.218, 1, 1, 1], [0.318, 1, 1, 1]]), dtype
    ).tobytes()
    primitive = {"attributes": {"POSITION": 0, "COLOR_0": 1}} | ({"material": 0} if factor else {})
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": {"baseColorFactor": factor or [1, 1, 1, 1]}}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"},
            {"bufferView": 1, "componentType": component_type, "count": 3, "type": "VEC4"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": len(positions)},
            {"buffer": 0, "byteOffset": len(positions), "byteLength": len(colours)},
        ],
        "buffers": [{"uri": "car.bin", "byteLength": len(positions + colours)}],
    }
    (tmp_path / "car.bin").write_bytes(positions + colours)
    (tmp_path / "car.gltf").write_text(json.dumps(document))
    np.testing.assert_allclose(read_mesh(tmp_path / "car.gltf").colours, [expected], atol=0.01)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("car.glb", b"not a mesh", "cannot be read as .glb"),
        ("car.gltf", b"{", "cannot be read as .gltf"),
        ("car.OBJ", b"# nothing", "no triangles"),
        ("car.obj", b"v 0 0 0\nv 0 0 0\nv 0 0 0\nf 1 2 3\n", "all one point"),
        ("notes.txt", b"", "holds 0 .glb, .gltf or .obj files"),
    ],
)
def test_unreadable_mesh_exits_2(command, tmp_path, name, content, message):
    (tmp_path / "cars").mkdir()
    (tmp_path / "cars" / name).write_bytes(content)
    status, _, err = command("train npi/cars --meshes cars --out r")
    assert (status, message in err, (tmp_path / "r").exists()) == (2, True, False)


def test_folds_hold_out_whole_families(tmp_path):
    for name, number in {"bus": 3, "Bus-long": 4, "my coupe": 5, "same/body": 5, "van": 9}.items():
        save_mesh(tmp_path / f"{name}.glb", generate_car(number))
    cars = dataset.CarDataset(str(tmp_path))
    assert cars.group_families() == [["Bus-long", "bus"], ["my_coupe", "same/body"], ["van"]]
    held_out = [
        [name for name in cars.names if name not in cars.select_training_cars(seed)] for seed in range(3)
    ]
    assert held_out == cars.group_families()
    assert [cars.resolve_name(key) for key in (0, "body", "same/body")] == [
        "Bus-long",
        "same/body",
        "same/body",
    ]


def test_generated_cars_match_reference_means():
    pictures = np.array([create_camera(generate_car(number))(30, 15) for number in (0, 499, 599)])
    assert pictures.mean(axis=(1, 2, 3)) == pytest.approx([227.92, 222.89, 211.49], abs=0.01)


def test_training_variants_exclude_unseen_meshes(tmp_path, few_generated_cars):
    for name, number in {"seen": 3, "unseen": 5}.items():
        save_mesh(tmp_path / f"{name}.glb", generate_car(number))
    task = make_spec("npi/cars", meshes=tmp_path, seen_cars="seen").task
    practice = task.practice()
    rng = np.random.default_rng(0)
    cars = {practice.draw(rng, 14).problem[0] for _ in range(300)}
    assert {car.partition(" ")[0] for car in cars} == {"seen", "", "generated/0", "generated/1"}
    assert len({task.dataset.get_image(car, 5, 1).tobytes() for car in cars}) == len(cars) == 18
    with pytest.raises(dncm.UserError, match="Unknown car"):
        task.read(["seen 0", 0, 0, 0, 0])


def test_variants_are_cached_and_limited_to_example_count(tmp_path, monkeypatch):
    monkeypatch.setenv("DNCM_CACHE", str(tmp_path))
    practice = make_spec("npi/cars", examples=12).task.practice()
    rng = np.random.default_rng(0)
    problems = [practice.draw(rng, 14).problem for _ in range(100)]
    starts = {
        (car, (azimuth + 75) // 15, elevation // 15) for car, azimuth, elevation, *_ in problems if " " in car
    }
    assert len({car for car, _, _ in starts}) == 12
    expected_images = [
        create_camera(dataset._build_variant(int(car), None))(15 * azimuth - 75, 15 * elevation)
        for car, azimuth, elevation in starts
    ]
    for _ in range(2):
        dataset._render_variant_block.cache_clear()
        np.testing.assert_array_equal(
            [dataset.CarDataset(None).get_image(*start) for start in starts], expected_images
        )
        monkeypatch.setattr(dataset, "create_camera", None)


def test_multitask_run_learns_and_records_split(command, tmp_path, few_generated_cars):
    for name, number in {"a": 3, "b": 5}.items():
        save_mesh(tmp_path / f"cars/{name}.glb", generate_car(number))
    small = "--steps 500 --batch-size 48 --set sizes=1-3 examples=1500 width=64 drills=0"
    assert command(f"train npi/multitask --meshes cars --out r {small}")[0] == 0
    (seen,) = json.loads((tmp_path / "r/config.json").read_text())["settings"]["seen_cars"]
    model = dncm.load("r")
    scores = dncm.evaluate(model, [1]).set_index(["program", "split"])["accuracy"]
    assert list(scores.index) == [("ADD", ""), ("BUBBLESORT", ""), ("GOTO", "seen"), ("GOTO", "unseen")]
    assert model.metrics.loss.iloc[-1] < model.metrics.loss.iloc[0] / 3
    assert scores["BUBBLESORT", ""] == 1
    assert command(f"show r --program goto --input '{seen} 30 45 0 15' --out a.html")[0] == 0
    assert "at 30\\u00b0, 45\\u00b0" in (tmp_path / "a.html").read_text(encoding="utf-8")

    (tmp_path / "cars").rename(tmp_path / "moved")
    assert command("run r --program bubblesort --input 7") == (0, "7\n", "")
    assert "no directory of meshes" in command(f"run r --program goto --input '{seen} 0 0 0 0'")[2]
    moved = dncm.evaluate(dncm.load("r", meshes="moved"), [1], program="cars")
    assert moved["accuracy"].tolist() == scores["GOTO"].tolist()


def test_seen_split_contains_only_training_cars(tmp_path, few_generated_cars):
    for number in (1, 2):
        save_mesh(tmp_path / f"cars/{number}.glb", generate_car(number))

    def get_split_cars(task):
        return {name: split.cars for name, split in task.splits().items()}

    chosen = make_spec("npi/cars", meshes=tmp_path, seen_cars="2").task
    assert get_split_cars(chosen) == {"seen": ["cars/2"], "unseen": ["cars/1"]}
    assert [chosen.dataset.resolve_name(key) for key in (1, 2, 0)] == ["cars/1", "cars/2", "cars/1"]
    assert chosen.start(("2", 0, 0, 0, 0)).observe()[-1].car == "cars/2"
    run_directory = RunDirectory(tmp_path / "run")
    spec = make_spec("npi/cars", steps=0)
    with run_directory.lock_for_writing():
        run_directory.initialize_run(spec.to_config())
        run_directory.save_checkpoint({"machine": spec.initialize_machine()}, 0)
    assert get_split_cars(dncm.load(run_directory.path, meshes=tmp_path).task) == {
        "unseen": ["cars/1", "cars/2"]
    }
