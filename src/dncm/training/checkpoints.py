"""Saving a run during training, so that it can resume after the process is killed at any moment."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from dncm.core.errors import UserError
from dncm.core.machine import Machine
from dncm.models.model import Model
from dncm.runs.digest import get_undigestible_reason
from dncm.runs.directory import CHECKPOINT_FILENAME, CONFIG_FILENAME, RunDirectory
from dncm.training.method import Trainer, TrainState


class Checkpoints:
    """Saves one run in its directory. Every check that can fail runs before the directory is modified.

    Args:
        directory: The run directory.
        resume: Continue the run in `directory`, if there is one.
        overwrite: Replace the run in `directory` at the first checkpoint.

    Attributes:
        resumed: The config of the run that is resumed, or None.
    """

    def __init__(self, directory: RunDirectory, *, resume: bool, overwrite: bool) -> None:
        self.directory = directory
        self._overwrite = overwrite
        self._has_pending_replacement = False
        self._is_replaying = False  # whether the trainer is repeating steps that are already saved
        self.resumed = directory.read_config() if resume and directory.has_file(CONFIG_FILENAME) else None

    @property
    def can_restore(self) -> bool:
        """Whether there are weights to resume from. A run that was killed early has only its config."""
        return bool(self.resumed) and self.directory.has_file(CHECKPOINT_FILENAME)

    def check_no_existing_run(self) -> None:
        """Raise `UserError` if the directory has a run that is neither resumed nor overwritten."""
        if not self.resumed:
            self.directory.check_no_existing_run(replace=self._overwrite)

    @contextmanager
    def open_for_writing(self, trainer: Trainer, base: Model | None) -> Iterator[None]:
        """Lock the directory, and restore `trainer` from any resumed run, which must extend `base`."""
        directory = self.directory
        spec = self._initial_spec = trainer.spec
        with directory.lock_for_writing():
            self.check_no_existing_run()  # again, since the lock excludes other writers
            self._has_pending_replacement = self._overwrite and directory.has_file(CHECKPOINT_FILENAME)
            if self.can_restore:
                self._restore_trainer(trainer, base)
                if self.resumed and self.resumed.code != spec.digests:  # another digest scheme
                    directory.write_config(self.resumed.model_copy(update={"code": dict(spec.digests)}))
                if (
                    trainer.stored_examples
                    and (stored := directory.read_stored_examples())
                    and not stored.row_counts
                ):
                    directory.write_stored_examples(trainer.stored_examples)
            elif spec.task.base and self.resumed and not base:
                raise UserError(
                    f"{directory.path} has no {CHECKPOINT_FILENAME}, which held the frozen weights. "
                    "Give --from, or --overwrite."
                )
            # Resuming needs the config. With a base it also needs the base's weights, which are in the first
            # checkpoint, so both are written then.
            elif not (spec.task.base or self._has_pending_replacement):
                directory.initialize_run(spec.to_config(), trainer.stored_examples)
            if reason := next(filter(None, map(get_undigestible_reason, spec.digests.values())), None):
                print(f"{directory.path} will not be resumable. {reason}", file=sys.stderr)
            yield
            if self._has_pending_replacement:  # the new run has made no updates
                self.save_chunk(trainer)

    def save_initial_state(self, trainer: Trainer) -> None:
        """Save the run before its first chunk, unless that would replace an old run."""
        if not (self._has_pending_replacement or self._is_replaying):
            write_run(self.directory, trainer)

    def replace_run(self, trainer: Trainer) -> None:
        """Replace the saved run with that of `trainer`."""
        self._has_pending_replacement = True
        self.save_chunk(trainer)

    def save_chunk(self, trainer: Trainer) -> None:
        """Save the run after a chunk. The first call replaces any old run."""
        if self._has_pending_replacement:
            with self.directory.stage_replacement() as staged:
                write_run(staged, trainer)
            self._has_pending_replacement = False
        elif self._is_replaying or (trainer.state.checks and trainer.spec is not self._initial_spec):
            self.directory.write_config(trainer.spec.to_config())  # with the fitted step limits
            write_run(self.directory, trainer)
            self._is_replaying = False
        else:
            self.directory.save_checkpoint(
                _collect_checkpoint_arrays(trainer.state), trainer.state.step, trainer.reports[-1]
            )

    def _restore_trainer(self, trainer: Trainer, base: Model | None) -> None:
        checkpoint = self.directory.read_checkpoint()
        trainer.restore_checkpoint(checkpoint, self.directory.read_metrics(checkpoint.step))
        self._is_replaying = trainer.replays_on_resume
        if base and not eqx.tree_equal(copy_base_weights(trainer.machine, base.machine), trainer.machine):
            raise UserError(f"{self.directory.path} extends other weights than those given. Drop --from.")


def write_run(directory: RunDirectory, trainer: Trainer) -> None:
    """Write the config, the metrics and the checkpoint of `trainer` to `directory`."""
    if not directory.has_file(CHECKPOINT_FILENAME):
        directory.initialize_run(trainer.spec.to_config(), trainer.stored_examples)
    directory.write_metrics(trainer.reports)
    directory.save_checkpoint(_collect_checkpoint_arrays(trainer.state), trainer.state.step)


def copy_base_weights(machine: Machine, base: Machine) -> Machine:
    """Return `machine` with each weight replaced by that of `base` at the same path, if there is one."""
    base_weights = dict(jax.tree.leaves_with_path(base))
    return jax.tree.map_with_path(lambda path, weight: base_weights.get(path, weight), machine)


def _collect_checkpoint_arrays(state: TrainState) -> dict[str, PyTree]:
    arrays = state.learner._asdict()
    if state.checks:
        arrays |= {"checks": np.array(state.checks), "best": state.best}
    if vocabulary := getattr(state.learner.machine, "vocabulary", "").encode():
        arrays["vocabulary"] = np.frombuffer(vocabulary, np.uint8)
    return arrays
