"""Train neural machines from examples plus partial execution traces.

These are the public names. Each is imported on first use, so importing dncm does not import JAX.
"""

lazy from dncm.catalogue import list_tasks as list_tasks
lazy from dncm.core.alphabet import Alphabet as Alphabet, Notation as Notation
lazy from dncm.core.channels import Channel as Channel, Choice as Choice, ChoiceAt as ChoiceAt
lazy from dncm.core.controllers import Controller as Controller
lazy from dncm.core.errors import (
    DidNotHalt as DidNotHalt,
    Diverged as Diverged,
    InexactProgram as InexactProgram,
    UserError as UserError,
    brief as brief,
    unknown_name as unknown_name,
)
lazy from dncm.core.execution import execute as execute, unroll as unroll
lazy from dncm.core.hint_format import HintColumn as HintColumn, HintFormat as HintFormat
lazy from dncm.core.hints import HintKind as HintKind, Hints as Hints
lazy from dncm.core.limits import Limits as Limits
lazy from dncm.core.machine import (
    Episode as Episode,
    Example as Example,
    Machine as Machine,
    NoProcessor as NoProcessor,
    Processor as Processor,
    Score as Score,
)
lazy from dncm.core.protocols import (
    CallsInFiles as CallsInFiles,
    Diagrammed as Diagrammed,
    Drawable as Drawable,
    Evidence as Evidence,
    Extractable as Extractable,
    Fusable as Fusable,
    Interpreted as Interpreted,
    Pool as Pool,
    Pooled as Pooled,
    ProofAttempt as ProofAttempt,
    Provable as Provable,
    Roundable as Roundable,
    Scanned as Scanned,
    Surveying as Surveying,
    Teachable as Teachable,
)
lazy from dncm.core.sequence import Script as Script, SequenceMachine as SequenceMachine
lazy from dncm.core.settings import MachineSettings as MachineSettings, Settings as Settings
lazy from dncm.core.step_limit import StepLimit as StepLimit
lazy from dncm.core.subtrace import Demonstration as Demonstration, Subtrace as Subtrace, Trace as Trace
lazy from dncm.core.symbols import Symbol as Symbol, Word as Word
lazy from dncm.core.task import Case as Case, Task as Task
lazy from dncm.core.timeline import Timeline as Timeline
lazy from dncm.datasets.files.table import Reading as Reading
lazy from dncm.experiments.papers.demo import demo as demo
lazy from dncm.experiments.papers.reproduce import reproduce as reproduce
lazy from dncm.experiments.reports.report import report as report
lazy from dncm.experiments.sweeps.advise import advise as advise
lazy from dncm.experiments.sweeps.sweep import sweep as sweep
lazy from dncm.kernels.fusion import Fusion as Fusion
lazy from dncm.machines.baselines.lstm import LSTM as LSTM
lazy from dncm.machines.baselines.memory_network import MemoryNetwork as MemoryNetwork
lazy from dncm.machines.npi.calls import ACT as ACT, Call as Call, Observation as Observation
lazy from dncm.machines.npi.continuous.machine import NPI as NPI
lazy from dncm.machines.npi.environment import (
    Environment as Environment,
    Outlined as Outlined,
    PadRow as PadRow,
    Scene as Scene,
)
lazy from dncm.machines.npi.reference import ExactNPI as ExactNPI, Programs as Programs
lazy from dncm.machines.npi.task import (
    Extension as Extension,
    Multitask as Multitask,
    ProgramTask as ProgramTask,
)
lazy from dncm.machines.nram.continuous.machine import NRAM as NRAM
lazy from dncm.machines.nram.reference import ExactNRAM as ExactNRAM
lazy from dncm.machines.nram.verification.proof import (
    Every as Every,
    M as M,
    Phase as Phase,
    Proof as Proof,
    Term as Term,
    changed as changed,
    done as done,
    old as old,
    sequence as sequence,
    with_cell as with_cell,
    within as within,
)
lazy from dncm.machines.ntm.continuous.machine import NTM as NTM
lazy from dncm.machines.ntm.reference import ExactNTM as ExactNTM, Find as Find
lazy from dncm.machines.ntm.tape import REWIND as REWIND
lazy from dncm.models.evaluation import evaluate as evaluate, mistakes as mistakes, verdict as verdict
lazy from dncm.models.model import Model as Model, load as load, run as run
lazy from dncm.models.verification import extract as extract, verify as verify
lazy from dncm.runs.directory import Metrics as Metrics
lazy from dncm.runs.request import Request as Request
lazy from dncm.runs.spec import RunSpec as RunSpec
lazy from dncm.runtime.cache import cache_folder as cache_folder
lazy from dncm.training.api import train as train, train_seeds as train_seeds
lazy from dncm.training.export import export as export
lazy from dncm.training.method import (
    Trainer as Trainer,
    TrainingContext as TrainingContext,
    TrainingMethod as TrainingMethod,
)
lazy from dncm.training.preview import show as show, show_hints as show_hints
lazy from dncm.training.update import hint_loss as hint_loss
lazy from dncm.visualization.picture import Picture as Picture

__all__ = [name for name in dir() if not name.startswith("_")]
