"""Training a discrete machine on its teacher's single steps, in rounds.

A round fits the controller to the rules of the traces so far. Then the teacher traces problems that the
rounded machine gets wrong, and the next round continues from the same weights.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Int

from dncm.automata.state_merging import ImitationError, TraceConflictError
from dncm.automata.variables import LINE
from dncm.core.chunk import UPDATES_PER_CHUNK, Batch, Chunk, Learner, Losses
from dncm.core.errors import UserError, format_percentage
from dncm.core.fields import FieldPredictor, compute_target_margins
from dncm.core.machine import Episode, Example, Machine
from dncm.core.schedules import is_finished
from dncm.core.step_limit import StepLimit
from dncm.core.subtrace import Subtrace
from dncm.core.training_settings import TrainingSettings
from dncm.datasets.batches.base import Stream
from dncm.machines.imitable import CompiledTeacher, Imitable, Refinement
from dncm.registry import find_discrete_form
from dncm.runs.directory import Checkpoint, Metrics
from dncm.runs.spec import RunSpec
from dncm.runtime.user_code import convert_user_errors
from dncm.training.imitation.trace_selection import TraceSelector, check_rule_count
from dncm.training.imitation.trace_sources import FileTraces, TeacherTraces, TraceSource, initialize_imitable
from dncm.training.method import WEIGHT_COPIES, Fallback, Trainer, TrainingContext, TrainState, check_finite
from dncm.training.survey import compute_step_limits
from dncm.training.update import JaxBackend, create_clipped_optimiser, create_learner, hint_loss

_MEMORISATION_WARNING = "Most examples needed their own rules, in states that no variable identifies."
_MIN_LOGIT_MARGIN = 1.0  # at which a rule counts as fitted
_DECAY_STEPS = 1000  # the time scale of the learning rate's decay within one round
_UNFITTED_FRACTION = 0.25  # of each batch, which is drawn from the rules that are not fitted yet


class ImitationTrainer(Trainer):
    """Trains by imitation. A run is fast, so it resumes by repeating its saved steps."""

    replays_on_resume = True

    def __init__(self, spec: RunSpec, context: TrainingContext) -> None:
        settings = spec.settings
        self._discrete = initialize_imitable(spec, WEIGHT_COPIES)
        self._source: TraceSource = (
            FileTraces(spec.dataset, spec.task, self._discrete)
            if spec.dataset
            else TeacherTraces(spec, self._discrete)
        )
        machine = cast(Machine, self._discrete)
        initial_limits = compute_step_limits(spec, machine)
        super().__init__(replace(spec, step_limits=initial_limits), machine)
        self._stored_limits = spec.step_limits
        self._set_status = context.set_status
        self._selector = TraceSelector(spec, self._discrete, self._source, initial_limits, context.set_status)
        self._optimiser = spec.request.optimiser or create_clipped_optimiser(
            FieldPredictor.descent, settings.learning_rate, settings.clip_norm
        )
        self._updates = JaxBackend(self._optimiser, hint_loss)
        self._fallback_reason = ""  # training stops once there is one
        self._refinement: Refinement | None = None
        self._unrefined: Imitable[CompiledTeacher] | None = None  # the machine before any synthetic path
        self._is_proof_closed = False
        self._proof_error = ""  # why the teacher's paths could not be listed or fitted
        self._resumed_step = 0
        self._resumed_seconds = 0.0
        with convert_user_errors(f"Preparing to train the {machine.name}", spec.machine):
            self._source.draw_cases()
            self._try_collect_traces(self._selector.trace_initial_cases)

    @property
    def vocabulary(self) -> str:
        return self._discrete.vocabulary

    def restore_checkpoint(self, checkpoint: Checkpoint, reports: list[Metrics]) -> None:
        self._resumed_step = checkpoint.step
        self._resumed_seconds = reports[-1].seconds if reports else 0
        if is_finished(self.spec.settings, checkpoint.step, checkpoint.checks):
            spec = replace(self.spec, vocabulary=checkpoint.vocabulary)
            machine = checkpoint.restore_tree("machine", eqx.filter_eval_shape(spec.initialize_machine))
            self.state = TrainState(Learner(machine, None), checkpoint.step, checkpoint.checks)
            self.reports = reports
            self._fallback_reason = ""
            self._set_step_limits(self._stored_limits or self._selector.step_limits)

    def run(self) -> Iterator[Metrics]:
        start_time = time.perf_counter()
        with self._attribute_errors():
            while not (self.finished or self._fallback_reason):
                path_count = self._selector.path_count
                trace_count = len(self._selector.traces) + path_count
                for losses, is_fitted in self._fit_rules():
                    score = self._finish_round() if is_fitted or self.finished else None
                    report = Metrics(
                        step=self.state.step,
                        loss=float(losses.loss),
                        task_loss=None,
                        hint_loss=float(losses.loss),
                        accuracy=float(cast(Array, losses.accuracy)),
                        seconds=round(max(time.perf_counter() - start_time, self._resumed_seconds), 3),
                        check=score,
                        traces=trace_count,
                        paths=path_count,
                    )
                    self.reports.append(report)
                    if report.step > self._resumed_step:
                        yield report

    # Results

    def list_notes(self) -> list[str]:
        notes = []
        if names := ", ".join(self._list_omitted_variables()):
            notes.append(f"Left out of the hints, as unbounded or not seen by the controller: {names}.")
        if not self._fallback_reason and self._is_memorisation_suspected():
            notes.append(f"{_MEMORISATION_WARNING} Score it on longer inputs.")
        return notes

    def get_fallback(self) -> Fallback | None:
        """Return a run of the continuous machine, with each setting that is not imitation's default."""
        form = find_discrete_form(self.spec.machine)
        if not (self._fallback_reason and form):
            return None
        fields = TrainingSettings.model_fields | self.spec.machine.Settings.model_fields
        settings = {
            name: value
            for name, value in self.spec.to_config().settings.items()
            if name not in fields or value != form.training_defaults.get(name, fields[name].default)
        }
        settings |= {"discrete": False, "trace_choice": "random", "fallback": True}
        request = replace(self.spec.request, method=None, settings=settings)
        return Fallback(self._fallback_reason, request, tuple(self._selector.traces))

    def describe_proof(self) -> str:
        error = self._proof_error
        if not (error or self._is_proof_closed):  # as with a budget of traces, or after a resume
            task = self.build_model().runner(soft=False).limited_task
            machine = cast(Imitable[CompiledTeacher], self.machine)
            verdict, statement = machine.prove(task, self.validate.get_evidence())
            error = f"{statement[0].upper()}{statement[1:].rstrip('.')}." if verdict == "checked" else ""
        if error:
            return f"not closed, so the model may be wrong on problems outside that sample. {error}"
        return "closed. The model takes its teacher's step in every situation. Run `verify` for the verdict."

    def _list_omitted_variables(self) -> list[str]:
        return sorted(self._selector.omitted_variables - {LINE})

    def _is_memorisation_suspected(self) -> bool:
        """Return whether the rules may be memorised, which validation on fixed examples cannot detect."""
        has_fixed_examples = bool(self.spec.dataset or self.spec.settings.examples)
        has_inferred_states = any(number for _, (_, number) in self._selector.rules.values())
        is_majority_traced = 2 * len(self._selector.traces) > len(self._source.cases)
        return has_fixed_examples and has_inferred_states and is_majority_traced

    # Fitting

    def _fit_rules(self) -> Iterator[tuple[Losses, bool]]:
        """Run one round. Yield each chunk's losses, and whether all rules are fitted."""
        machine = self._discrete
        inputs, targets = machine.encode_rules(self._selector.rules)
        learner = create_learner(self._optimiser, machine.predictor)
        unfitted_rows = np.arange(len(inputs))
        first_step = self.state.step
        while len(unfitted_rows) and self.state.step < self.spec.settings.steps and not self.state.checks:
            chunk = self._sample_chunk(inputs, targets, unfitted_rows, self.state.step - first_step)
            learner, losses = self._updates.start_chunk(learner, chunk)()
            step = self.state.step + int(chunk.update_count)
            check_finite((losses, learner.machine), self.state.step, step)
            predictor = cast(FieldPredictor, learner.machine)
            unfitted_rows = np.flatnonzero(
                compute_target_margins(predictor, inputs, targets) < _MIN_LOGIT_MARGIN
            )
            self._discrete = machine.with_predictor(predictor)
            self.state = TrainState(Learner(cast(Machine, self._discrete), None), step)
            yield losses, not len(unfitted_rows)

    def _sample_chunk(
        self,
        inputs: Bool[np.ndarray, "rules inputs"],
        targets: Bool[np.ndarray, "rules outputs"],
        unfitted_rows: Int[np.ndarray, " unfitted"],
        round_step: int,
    ) -> Chunk:
        """Sample the rules uniformly, however often each occurs in the traces."""
        settings = self.spec.settings
        first_step = self.state.step
        rng = Stream.SELECTION.create_rng(settings.seed, first_step)
        count = UPDATES_PER_CHUNK * settings.batch_size
        is_unfitted = rng.random(count) < _UNFITTED_FRACTION
        rows = np.where(is_unfitted, rng.choice(unfitted_rows, count), rng.integers(len(inputs), size=count))
        episodes = Episode(inputs[rows, None], np.ones(count, np.int32), None)
        rate_factor = 1 if self.spec.request.optimiser else (1 + round_step / _DECAY_STEPS) ** -0.5
        zeros = np.zeros(UPDATES_PER_CHUNK, np.float32)
        return Chunk(
            batches=(Batch(Example(episodes, targets[rows]), Subtrace({})),),
            steps=np.arange(first_step, first_step + UPDATES_PER_CHUNK, dtype=np.int32),
            learning_rate_factor=zeros + rate_factor,
            feedback_noise=zeros,
            state_noise=zeros,
            entropy_bonus=zeros,
            gradient_deviation=None,
            hint_weight=np.array(0, np.float32),
            update_count=np.array(min(UPDATES_PER_CHUNK, settings.steps - first_step), np.int32),
            key=np.zeros(2, np.uint32),
        )

    # Between two rounds

    def _finish_round(self) -> float | None:
        """Collect traces for another round and return None, or end the run and return its score."""
        self._set_status("searching for problems that the model gets wrong")
        selector = self._selector
        runner = self._discrete.make_model_runner(self.spec.task, selector.rules)
        if self._unrefined:
            return None if self._add_proof_paths() else self._conclude_run(self.validate(self.machine))
        if not self.finished and self._try_collect_traces(partial(selector.trace_failures, runner)):
            return None
        selector.fit_step_limits()
        self._set_step_limits(selector.step_limits)
        score = self.validate(self.machine)
        can_continue = score < 1 and not (self.finished or self._fallback_reason)
        if can_continue and self._try_collect_traces(partial(selector.trace_uncovered_keys, runner)):
            return None
        # The paths also cover the states that the training sizes do not reach.
        return None if not self._fallback_reason and self._add_proof_paths() else self._conclude_run(score)

    def _conclude_run(self, score: float) -> float:
        self._fallback_reason = self._fallback_reason or self._find_fallback_reason(score)
        if not self._fallback_reason:
            self.state = self.state._replace(checks=(score,))
        return score

    def _try_collect_traces(self, collect_traces: Callable[[], bool]) -> bool:
        """Call `collect_traces`, and resize the machine. Return whether there are new traces to fit."""
        try:
            if not collect_traces():
                return False
            vocabulary = self._discrete.extend_vocabulary(self._selector.rules, self._source.pair_count)
        except ImitationError as error:
            cause = (
                self._source.create_conflict_error(error) if isinstance(error, TraceConflictError) else error
            )
            if not self.spec.settings.fallback:
                raise UserError(str(cause)) from None
            self._fallback_reason = str(cause)
            return False
        finally:
            self._set_step_limits(self._selector.step_limits)
        self._resize_machine(vocabulary)
        if not self.state.step:
            self.set_machine(cast(Machine, self._discrete))
        return True

    def _add_proof_paths(self) -> bool:
        """Add the synthetic paths that a proof still needs. Return whether there are new rules to fit.

        If no proof is reachable, the machine is restored to what it was before any such path.
        """
        source = self._source
        selector = self._selector
        settings = self.spec.settings
        machine = self._discrete
        # A proof would reveal every state, including those that `variables=False` hides.
        if self.spec.dataset or settings.examples or not machine.uses_variables:
            return False
        if not self._refinement and (self.finished or not selector.remaining_budget):
            return False
        if source.table is None:
            self._proof_error = source.compile_error
            return False
        self._unrefined = self._unrefined or machine
        self._set_status("listing the teacher's paths for the proof")
        try:
            refinement = self._refinement = self._refinement or machine.make_refinement(source.table)
            if not (paths := refinement.find_differences(machine.make_rule_reader())):
                self._is_proof_closed = True
                return False
            if len(paths) <= selector.remaining_budget and not self.finished:
                # Without a budget, fit all paths, since the next round could break a rule that is not fitted.
                rules = refinement.collect_rules(selector.traces.values(), paths if settings.traces else None)
                check_rule_count(rules)
                if rules != selector.rules:
                    self._resize_machine(machine.extend_vocabulary(rules, source.pair_count))
                    selector.rules = rules
                    selector.path_count = len(refinement.paths)
                    return True
        except ImitationError as error:
            self._proof_error = str(error)
        self._discrete = self._unrefined
        self.state = self.state._replace(learner=Learner(cast(Machine, self._discrete), None))
        return False

    def _resize_machine(self, vocabulary: str) -> None:
        if vocabulary != self._discrete.vocabulary:
            larger = initialize_imitable(replace(self.spec, vocabulary=vocabulary))
            self._discrete = larger.inherit_weights(self._discrete)

    def _set_step_limits(self, step_limits: Mapping[str, StepLimit]) -> None:
        self.spec = replace(self.spec, step_limits=step_limits)
        self.validate = self.validate.with_step_limits(step_limits)

    def _find_fallback_reason(self, score: float) -> str:
        """Return why the run has failed. It is "" also where gradient descent would fail too."""
        if not self.spec.settings.fallback or self._selector.step_counts:
            return ""
        if score == 1:
            return _MEMORISATION_WARNING if self._is_memorisation_suspected() else ""
        cause = "The teacher has states that the training sizes do not reach"
        if names := " and ".join(f"`{name}`" for name in self._list_omitted_variables()):
            cause += f", perhaps in {names}"
        if self.finished or self.spec.dataset or not self._selector.remaining_budget:
            cause = f"The {'updates' if self.finished else 'traces'} are used up"
        return f"{cause}, and imitation is only {format_percentage(score)} right."
