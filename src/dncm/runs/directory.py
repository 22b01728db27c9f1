"""A run directory: its config, its one checkpoint and its metrics.

Files are replaced atomically, and the checkpoint records its step, so a kill at any moment leaves a
directory that opens and resumes. A run that replaces another is first written to a subdirectory. Renaming
that commits the replacement, and its files then move up one by one.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy
from jax.tree_util import KeyPath
from jaxtyping import PyTree
from pydantic import Field, ValidationError

from dncm.core.errors import UserError
from dncm.core.settings import Record
from dncm.core.types import Json
from dncm.datasets.files.schema import AlphabetRecord, DataRecord, Layout, StoredExamples
from dncm.runs.migrations import migrate_config, migrate_data_record
from dncm.runtime.files import LockableDirectory, convert_write_errors

CONFIG_FILENAME = "config.json"
CHECKPOINT_FILENAME = "checkpoint.safetensors"
METRICS_FILENAME = "metrics.jsonl"
EXAMPLES_FILENAME = "kept-examples.json"
RUN_FILENAMES = (CONFIG_FILENAME, EXAMPLES_FILENAME, METRICS_FILENAME, CHECKPOINT_FILENAME)
_STAGED_DIRECTORY = ".staged"  # a replacement that is being written
_SUCCESSOR_DIRECTORY = ".successor"  # a complete replacement, whose files have not all moved up yet
FORMAT = 2


class Config(Record):
    """The contents of config.json.

    Attributes:
        own: The names of the user-defined parts, by role. Opening the run never imports them, so the caller
            must provide them again.
        method: The name of the training method.
        rounded: Whether the weights are those of the rounded machine, which then has no soft mode.
        code: Digests of the user-defined parts, so that a resume detects an edit.
        step_limits: By program, the polynomial in the input's length at which execution is stopped.
    """

    format: int = FORMAT
    task: str
    machine: str
    own: dict[str, str]
    settings: dict[str, Json]
    method: str
    rounded: bool
    alphabets: dict[str, AlphabetRecord]
    data: DataRecord | None = None
    layout: Layout | None = None
    code: dict[str, str] = Field(default_factory=dict)
    step_limits: dict[str, str] = Field(default_factory=dict)
    versions: dict[str, str]


class Metrics(Record):
    """A progress report of training, and one line of metrics.jsonl. It is a frozen pydantic model.

    `Trainer.run` yields one after each change to its state, and `train` passes it to `on_metrics`. The
    losses and the accuracy are means over the updates since the previous report.

    Attributes:
        step: The number of updates so far, over all attempts.
        loss: The total loss: `hint_loss` times the setting `hint_weight`, plus `task_loss`.
        task_loss: The loss on the answers, or None in a warm-up, where the machine gives no answers.
        hint_loss: The loss on the hints, before it is weighted.
        accuracy: The fraction of the training examples with an exact answer, or None if it is not measured,
            as in a warm-up.
        seconds: The time spent training so far.
        restarts: The number of attempts before the current one.
        check: The validation accuracy of an attempt that ends at this step, or None.
        traces: The number of whole traces that training has used so far, or None if it uses none.
        paths: How many of those traces are synthetic paths that were added for a proof, or None.
    """

    step: int
    loss: float
    task_loss: float | None
    hint_loss: float
    accuracy: float | None
    seconds: float
    restarts: int = 0
    check: float | None = None
    traces: int | None = None
    paths: int | None = None


class Checkpoint:
    """The arrays of a checkpoint, keyed by tree path, and the step that they are from."""

    def __init__(self, arrays: Mapping[str, np.ndarray], step: int, directory: RunDirectory) -> None:
        self.step = step
        self._arrays = arrays
        self._directory = directory

    @property
    def checks(self) -> tuple[float, ...]:
        """The validation accuracy of each attempt that has ended."""
        return tuple(self._arrays["checks"].tolist()) if "checks" in self._arrays else ()

    @property
    def vocabulary(self) -> str:
        """The serialised vocabulary of a discrete machine, or ""."""
        return self._arrays["vocabulary"].tobytes().decode() if "vocabulary" in self._arrays else ""

    def restore_tree[Tree](self, name: str, template: Tree) -> Tree:
        """Return `template`, with its arrays or shape structs replaced by the arrays saved under `name`."""

        def restore_leaf(path: KeyPath, leaf: PyTree) -> PyTree:
            if not _is_array(leaf):
                return leaf
            array = self._arrays.get(key := _format_key(name, path))
            if array is None or array.shape != leaf.shape:
                raise self._make_mismatch_error(key)
            return jax.device_put(array.astype(leaf.dtype))

        saved_count = sum(key.startswith(f"{name}.") for key in self._arrays)
        if saved_count != sum(map(_is_array, jax.tree.leaves(template))):
            raise self._make_mismatch_error(name)
        return jax.tree.map_with_path(restore_leaf, template)

    def _make_mismatch_error(self, key: str) -> UserError:
        cause = f"its {key} does not fit the settings in {CONFIG_FILENAME}"
        return self._directory.make_damage_error(CHECKPOINT_FILENAME, cause)


class RunDirectory(LockableDirectory):
    """Reads and writes a run's files. Any damage to them becomes a `UserError`."""

    def make_damage_error(self, file: str, cause: str) -> UserError:
        return UserError(
            f"{self.path / file} is damaged: {cause}. Restore it from a copy, or train the run again."
        )

    # Reading

    def has_file(self, file: str) -> bool:
        return os.path.lexists(self._locate_file(file))

    def _locate_file(self, file: str) -> Path:
        """Return the path of `file`, which is in the successor while a replacement is unfinished."""
        successor = self.path / _SUCCESSOR_DIRECTORY / file
        return successor if os.path.lexists(successor) else self.path / file

    def read_config(self) -> Config:
        """Return config.json, migrated to the current format."""
        if not self.has_file(CONFIG_FILENAME):
            is_directory = os.path.isdir(self.path)  # noqa: PTH112
            cause = f"it has no {CONFIG_FILENAME}" if is_directory else "there is no such directory"
            raise UserError(f"{self.path} is not a run: {cause}. Name the directory that training wrote to.")
        try:
            fields = json.loads(self._locate_file(CONFIG_FILENAME).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self.make_damage_error(CONFIG_FILENAME, str(error)) from None
        if isinstance(fields, dict) and fields.get("format", 1) not in range(1, FORMAT + 1):
            raise UserError(
                f"{self.path} has format {fields['format']!r}, and this dncm reads {FORMAT}. Upgrade dncm."
            )
        try:
            config = Config.model_validate(migrate_config(fields))
        except ValidationError as error:
            raise self.make_damage_error(CONFIG_FILENAME, describe_validation_error(error)) from None
        return config.model_copy(
            update={"data": config.data and migrate_data_record(config.data, self.read_stored_examples)}
        )

    def read_checkpoint(self) -> Checkpoint:
        if not self.has_file(CHECKPOINT_FILENAME):
            raise UserError(f"{self.path} has no {CHECKPOINT_FILENAME}. Restore it, or train with --resume.")
        try:
            arrays = safetensors.numpy.load(self._locate_file(CHECKPOINT_FILENAME).read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise self.make_damage_error(CHECKPOINT_FILENAME, str(error)) from None
        if not np.array_equal(arrays.pop("sha256", ()), _compute_checksum(arrays)):
            raise self.make_damage_error(CHECKPOINT_FILENAME, "its contents do not match their checksum")
        return Checkpoint(arrays, int(arrays["step"]), self)

    def read_stored_examples(self) -> StoredExamples | None:
        """Return kept-examples.json, or None if it is absent or private, as in a run shared without data."""
        try:
            return StoredExamples.model_validate_json(self._locate_file(EXAMPLES_FILENAME).read_bytes())
        except FileNotFoundError, PermissionError:
            return None
        except (OSError, ValidationError) as error:
            raise self.make_damage_error(EXAMPLES_FILENAME, str(error).splitlines()[0]) from None

    def read_metrics(self, step: int) -> list[Metrics]:
        """Return the reports up to `step`. A later one is from a chunk whose checkpoint was not saved."""
        if not self.has_file(METRICS_FILENAME):
            return []
        reports: list[Metrics] = []
        try:
            for line in self._locate_file(METRICS_FILENAME).read_bytes().splitlines():
                if step <= (reports[-1].step if reports else 0):
                    break
                reports.append(Metrics.model_validate_json(line))
        except OSError as error:
            raise self.make_damage_error(METRICS_FILENAME, str(error)) from None
        except ValidationError:
            raise UserError(
                f"Line {len(reports) + 1} of {self.path / METRICS_FILENAME} is damaged. "
                "Restore the file, or delete it to open the run without its learning curve."
            ) from None
        return reports

    # Writing

    def check_no_existing_run(self, *, replace: bool) -> None:
        """Raise `UserError` if the directory holds other files, or holds a run and `replace` is false."""
        names = self._list_entries("run")
        if names and not self._is_run():
            raise UserError(f"{self.path} holds files that are not a run. Choose a new or empty directory.")
        if (
            names - {CONFIG_FILENAME, EXAMPLES_FILENAME} and not replace
        ):  # with only those files, it never started
            raise UserError(
                f"{self.path} already holds a run. Choose another directory, "
                "continue it with --resume, or replace it with --overwrite."
            )

    def initialize_run(self, config: Config, examples: StoredExamples | None = None) -> None:
        """Write the files of a run that has not started, and delete those of any earlier run."""
        with convert_write_errors(self.path):
            (self.path / CHECKPOINT_FILENAME).unlink(
                missing_ok=True
            )  # first: never old weights under a new config
            (self.path / EXAMPLES_FILENAME).unlink(missing_ok=True)
        self.write_config(config)
        if examples:
            self.write_stored_examples(examples)

    def write_stored_examples(self, examples: StoredExamples) -> None:
        self._write_file(EXAMPLES_FILENAME, to_json(examples))

    def write_config(self, config: Config) -> None:
        self._write_file(CONFIG_FILENAME, to_json(config, indent=2))

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        with super().lock_for_writing():
            self._move_successor_up()  # if a kill interrupted that
            yield

    @contextmanager
    def stage_replacement(self) -> Iterator[RunDirectory]:
        """Yield an empty directory for a run, which replaces this directory's run when the context exits."""
        staged = RunDirectory(self.path / _STAGED_DIRECTORY)
        staged._mode = self._mode
        with convert_write_errors(self.path):
            shutil.rmtree(staged.path, ignore_errors=True)
            staged.path.mkdir()
            yield staged
            staged.path.rename(self.path / _SUCCESSOR_DIRECTORY)
        self._move_successor_up()

    def _move_successor_up(self) -> None:
        if (successor := self.path / _SUCCESSOR_DIRECTORY).is_dir():
            with convert_write_errors(self.path):
                for file in list(successor.iterdir()):
                    file.replace(self.path / file.name)
                if self.read_config().data is None:
                    (self.path / EXAMPLES_FILENAME).unlink(missing_ok=True)
                successor.rmdir()

    def write_metrics(self, reports: list[Metrics]) -> None:
        """Rewrite the metrics, which drops any line that is ahead of the checkpoint."""
        self._write_file(METRICS_FILENAME, b"".join(map(to_json, reports)))

    def save_checkpoint(self, trees: Mapping[str, PyTree], step: int, report: Metrics | None = None) -> None:
        """Append any report to the metrics, and then replace the checkpoint with the arrays in `trees`."""
        if report is not None:
            with convert_write_errors(self.path), (self.path / METRICS_FILENAME).open("ab") as file:
                file.write(to_json(report))
        arrays = _flatten_trees(trees) | {"step": np.array(step, np.int64)}
        self._write_file(
            CHECKPOINT_FILENAME, safetensors.numpy.save(arrays | {"sha256": _compute_checksum(arrays)})
        )

    def _is_run(self) -> bool:
        """Return whether the config or the checkpoint is valid. Other programs write a config.json too."""
        for read in (self.read_config, self.read_checkpoint):
            with suppress(UserError):
                read()
                return True
        return False


def to_json(record: Record, indent: int | None = None) -> bytes:
    return record.model_dump_json(indent=indent).encode() + b"\n"


def describe_validation_error(error: ValidationError) -> str:
    """Return the path of the first invalid field in `error`, and the cause."""
    details = error.errors()[0]
    return ": ".join([*map(str, details["loc"]), details["msg"]])


def _is_array(leaf: object) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


def _format_key(name: str, path: KeyPath) -> str:
    return f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}" if path else name


def _flatten_trees(trees: Mapping[str, PyTree]) -> dict[str, np.ndarray]:
    return {
        _format_key(name, path): np.array(leaf, order="C")
        for name, tree in trees.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
        if eqx.is_array(leaf)
    }


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the SHA-256 of `arrays`. Safetensors has no checksum, so it would not detect corruption."""
    digest = hashlib.sha256()
    for key in sorted(arrays):
        digest.update(f"{key} {arrays[key].dtype} {arrays[key].shape}".encode())
        digest.update(arrays[key].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
