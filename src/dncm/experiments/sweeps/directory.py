"""A sweep directory: sweep.json, one file for each finished run, and the table of all runs.

Files are replaced atomically, so a kill loses only the runs that had not been written.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from dncm.core.errors import UserError
from dncm.core.settings import Record
from dncm.core.types import Json
from dncm.experiments.sweeps.migrations import complete_results, migrate_result, migrate_sweep_config
from dncm.experiments.sweeps.records import FORMAT, Cell, PinnedDefaults, Result, Scoring, SweepConfig
from dncm.runs.directory import RUN_FILENAMES, describe_validation_error, to_json
from dncm.runtime.files import LockableDirectory, convert_write_errors

SWEEP_FILENAME = "sweep.json"
TABLE_FILENAME = "results.csv"
RUNS_DIRECTORY = "runs"
MODELS_DIRECTORY = "models"
_DIGEST_CONFLICTS = {
    "measure": "another measure",
    "data": "other examples",
    "test": "other examples to test on",
}


class SweepDirectory(LockableDirectory):
    """Reads and writes a sweep's files. Any damage to them becomes a `UserError`."""

    def is_sweep(self) -> bool:
        return self.has_file(SWEEP_FILENAME)

    def read_scoring(self) -> Scoring:
        config = self._read_config(read_cells=list)  # the cells determine only the pinned defaults
        return Scoring(**config.model_dump(include=set(Scoring.model_fields)))

    def read_pinned_defaults(self) -> PinnedDefaults:
        """Return the defaults that new cells must use. A directory without a sweep pins none."""
        if not self.is_sweep():
            return PinnedDefaults()
        return self._read_config(lambda: [result.cell for result in self._read_result_files()]).pinned

    def read_results(self, planned_cells: Sequence[Cell] = ()) -> list[Result]:
        """Return the result in each file, migrated so that its cell's key compares with `planned_cells`."""
        return complete_results(self._read_result_files(), planned_cells)

    def check_compatible(self, scoring: Scoring) -> None:
        """Raise `UserError` unless the directory is absent, empty, or a sweep with the same `scoring`."""
        if not self.is_sweep():
            if self._list_entries("sweep"):
                raise UserError(
                    f"{self.path} holds files that are not a sweep. Choose a new or empty directory."
                )
            return
        for name, stored in self.read_scoring():
            requested = getattr(scoring, name)
            if name == "measure" and stored and requested:  # `check_code` compares their digests
                continue
            if stored != requested:
                difference = _DIGEST_CONFLICTS.get(name, f"{name} {stored}, not {requested}")
                raise self.make_conflict_error(difference)

    def make_conflict_error(self, difference: str) -> UserError:
        return UserError(
            f"{self.path} holds a sweep with {difference}. "
            "Give what it was run with, or use another directory."
        )

    def write_scoring(self, scoring: Scoring) -> None:
        """Write sweep.json in the current format, with `scoring` and the defaults that are pinned."""
        config = SweepConfig(**scoring.model_dump(), pinned=self.read_pinned_defaults())
        self._write_file(SWEEP_FILENAME, to_json(config, indent=2))

    def add_result(self, result: Result, previous: Result | None = None) -> Result:
        """Store `result`, delete the files of any `previous` result of its run, and return it as stored.

        The model is written first, so that a result never refers to a partial one.
        """
        stem = f"{result.cell.key}-{result.seed}"
        files = result.files
        model_directory = f"{MODELS_DIRECTORY}/{stem}" if files else ""
        result = result.model_copy(update={"files": {}, "folder": model_directory, "file_stems": (stem,)})
        for name in filter(files.__contains__, RUN_FILENAMES):
            self._write_file(f"{model_directory}/{name}", files[name])
        self._write_file(f"{RUNS_DIRECTORY}/{stem}.json", to_json(result))
        for previous_stem in previous.file_stems if previous else ():
            if previous_stem != stem:
                self._delete_result(previous_stem)
        return result

    def update_digests(self, get_digests: Callable[[Cell], Mapping[str, str]]) -> None:
        """Store in each result the digests that `get_digests` returns for its cell. Its format is kept."""
        for result in self._read_result_files():
            digests = {**result.cell.digests, **get_digests(result.cell)}
            if digests != result.cell.digests:
                name = f"{RUNS_DIRECTORY}/{result.file_stems[0]}.json"
                fields = json.loads((self.path / name).read_bytes())
                fields["cell"]["digests"] = digests
                self._write_file(name, json.dumps(fields, separators=(",", ":")).encode() + b"\n")

    def write_table(self, text: str) -> None:
        self._write_file(TABLE_FILENAME, text.encode())

    def _delete_result(self, stem: str) -> None:
        """Delete a result file and then its model, but no other file in the model's directory."""
        with convert_write_errors(self.path):
            (self.path / RUNS_DIRECTORY / f"{stem}.json").unlink(missing_ok=True)
            for name in RUN_FILENAMES:
                (self.path / MODELS_DIRECTORY / stem / name).unlink(missing_ok=True)
        with suppress(OSError):
            (self.path / MODELS_DIRECTORY / stem).rmdir()

    def _read_config(self, read_cells: Callable[[], Sequence[Cell]]) -> SweepConfig:
        if not self.is_sweep():
            raise UserError(
                f"{self.path} is not a sweep: it has no {SWEEP_FILENAME}. "
                "Name the directory that a sweep wrote to."
            )
        migrate = partial(migrate_sweep_config, read_cells=read_cells)
        config = _read_record(SweepConfig, self.path / SWEEP_FILENAME, migrate, "Restore it from a copy")
        if config.format != FORMAT:
            raise UserError(
                f"{self.path} has format {config.format}, and this dncm reads {FORMAT}. Upgrade dncm."
            )
        return config

    def _read_result_files(self) -> list[Result]:
        """Return the result in each file, with only the settings that the file has."""
        fix = "Delete it, and the sweep runs that one again"
        return [
            _read_record(Result, path, migrate_result, fix).model_copy(update={"file_stems": (path.stem,)})
            for path in sorted((self.path / RUNS_DIRECTORY).glob("[!.]*.json"))
        ]


def _read_record[Stored: Record](
    cls: type[Stored], path: Path, migrate: Callable[[Json], Json], fix: str
) -> Stored:
    """Parse, migrate and validate the file at `path`. If it is damaged, the error suggests `fix`."""
    try:
        return cls.model_validate(migrate(json.loads(path.read_bytes())))
    except ValidationError as error:
        cause = describe_validation_error(error)
    except (OSError, ValueError, RecursionError) as error:
        cause = str(error)
    raise UserError(f"{path} is damaged: {cause}. {fix}.")
