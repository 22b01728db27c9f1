"""Calls into user code: an exception is reported with the user's source line, and a stall with a warning."""

import functools
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, FunctionType
from typing import NamedTuple

from dncm.core.errors import DidNotHalt, Diverged, InexactProgram, UserError

STALL_TIMEOUT_SECONDS = 5.0  # the duration of one call after which the watchdog prints a warning
_POLL_COUNT = 10  # how often the watchdog samples the stack within that duration
_LIBRARY_PATH_PREFIXES = (
    str(Path(__file__).parents[1]),
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    "<frozen",
    "<string>",  # code that dataclasses and named tuples generate
    "<generated",
)
_watched_thread_ids: set[int] = set()


class _LocatedError(UserError):
    """An error whose message already contains the user's source location."""


def is_user_file(filename: str) -> bool:
    """Return whether `filename` is user code, and not part of dncm, Python or an installed package."""
    if filename.startswith(_LIBRARY_PATH_PREFIXES) or filename.endswith((".pyx", ".pxi")):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(filename).parts)


def is_user_module_name(name: str | None) -> bool:
    """Return whether the module `name` is user code."""
    if name in (None, "__main__") or name not in sys.modules:  # a script, a notebook or a task's file
        return True
    filename = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return isinstance(filename, str) and filename.endswith(".py") and is_user_file(filename)


def find_user_location(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Return "FILE, line N" for the innermost user frame, or "". `frames` starts with the outermost one."""
    locations = [(frame.f_code.co_filename, line) for frame, line in frames]
    return next(
        (f"{filename}, line {line}" for filename, line in reversed(locations) if is_user_file(filename)), ""
    )


def format_location_prefix(definition: object) -> str:
    """Return "FILE, line N: " for a user-defined function or class, to prefix a message. Otherwise ""."""
    location = get_source_location(definition)
    return f"{location}: " if location else ""


def get_source_location(definition: object) -> str:
    """Return the file and the line of a user-defined function or class, or "" for any other value."""
    definition = _unwrap_function(definition)
    if not isinstance(definition, FunctionType | type):
        return ""
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    codes = [getattr(getattr(member, "__wrapped__", member), "__code__", None) for member in members]
    locations = [
        (code.co_firstlineno, code.co_filename) for code in codes if code and is_user_file(code.co_filename)
    ]
    if not locations:
        return ""
    line, filename = min(locations)
    return f"{filename}, line {line}"


def _unwrap_function(value: object) -> object:
    """Return the function inside any decorators, bound methods and partials, or else `value`."""
    if inner := getattr(value, "__wrapped__", None) or getattr(value, "__func__", None):
        return _unwrap_function(inner)
    return _unwrap_function(value.func) if isinstance(value, functools.partial) else value


def make_user_error(definition: object, message: str) -> UserError:
    """Return the error for an invalid function or class. If that is user code, its location comes first."""
    prefix = format_location_prefix(definition)
    return _LocatedError(prefix + message) if prefix else UserError(message)


def call_user_code[Result](
    function: Callable[..., Result], *arguments: object, describe_call: Callable[[], str]
) -> Result:
    """Return `function(*arguments)`, which may be user code, and convert its exceptions to `UserError`.

    `describe_call` returns a description such as "Teaching 0 1". It is called only on a failure or a stall.
    The watchdog reads that parameter from this function's frame, by its name.
    """
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        if user_error := _convert_error(error, describe_call, [function]):
            raise user_error from error
        if isinstance(error, UserError):
            raise
        raise UserError(f"{describe_call()} failed. {_format_cause(error)}") from error


def call_teacher[Reference](
    teacher: Callable[[Reference], None], reference_machine: Reference, describe_run: Callable[[], str]
) -> None:
    """Run `teacher` on `reference_machine`. The watchdog recognises a teacher by this function's frame."""
    call_user_code(teacher, reference_machine, describe_call=describe_run)


class _CallbackError(BaseException):
    """Unwinds the user's frames. It is not an `Exception`, so their `except Exception` does not catch it."""


@contextmanager
def isolate_errors[**Arguments](callback: Callable[Arguments, None]) -> Iterator[Callable[Arguments, None]]:
    """Yield a wrapper of one of dncm's functions, for the user's code to call within the block.

    An exception in `callback` is raised at the end of the block, without the user's frames in its traceback.
    So it is neither handled by the user's code nor attributed to it.
    """
    errors: list[Exception] = []

    def call_isolated(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        try:
            callback(*arguments, **keywords)
        except Exception as error:
            errors.append(error)
            raise _CallbackError from error

    try:
        yield call_isolated
    finally:
        if errors:
            raise errors[0] from None


@contextmanager
def convert_user_errors(description: str, *definitions: object) -> Iterator[None]:
    """Convert exceptions as `call_user_code` does, in a block that calls user code at many call sites.

    A wrong shape may raise only after the function that produced it has returned. So an exception without a
    user frame is attributed to the first user-defined one of `definitions`. If there is none, it is a bug in
    dncm, and it propagates unchanged.
    """
    try:
        yield
    except DidNotHalt, Diverged, InexactProgram, BrokenPipeError:
        raise
    except (Exception, SystemExit) as error:
        if user_error := _convert_error(error, lambda: description, definitions):
            raise user_error from error
        raise


def _convert_error(
    error: BaseException, get_description: Callable[[], str], definitions: Iterable[object]
) -> UserError | None:
    """Return the error to raise instead of `error`, or None if `error` should propagate unchanged."""
    frames = list(traceback.walk_tb(error.__traceback__))
    location = find_user_location(frames)
    if isinstance(error, UserError):
        is_raised_by_user = bool(
            find_user_location(frames[-1:])
        )  # then the message is theirs, and is not changed
        if not location or is_raised_by_user or isinstance(error, _LocatedError):
            return None
        return _LocatedError(f"{location}: {error}")
    if not location and (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
        return UserError(
            f"{get_description()} ran out of memory. {_format_cause(error)}. "
            "Use smaller problems, batches or layers."
        )
    prefix = f"{location}: " if location else next(filter(None, map(format_location_prefix, definitions)), "")
    return _LocatedError(f"{get_description()} failed. {prefix}{_format_cause(error)}") if prefix else None


def _format_cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return "It calls exit. Return, or raise an error."
    summary = str(error).partition("\n\n")[0].partition("\n---")[0]  # JAX appends long explanations
    return f"{type(error).__name__}: {summary.strip()}"


@contextmanager
def watch_for_stalls() -> Iterator[None]:
    """Run a watchdog that prints a warning to stderr if a call into user code stalls in this thread."""
    thread_id = threading.get_ident()
    if thread_id in _watched_thread_ids:
        yield
        return
    _watched_thread_ids.add(thread_id)
    stop_event = threading.Event()
    watchdog = threading.Thread(target=_run_watchdog, args=(thread_id, stop_event), daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        _watched_thread_ids.remove(thread_id)
        stop_event.set()
        watchdog.join()


def get_thread_stack(thread_id: int | None) -> list[tuple[FrameType, int]]:
    """Return the frames of a thread with their line numbers, starting with the outermost one."""
    frame = sys._current_frames().get(thread_id or 0)
    return list(traceback.walk_stack(frame))[::-1] if frame else []


class _ActiveCall(NamedTuple):
    """A running call into user code.

    It references only the frame of `call_user_code`. The objects of any other frame would be freed on the
    watchdog's thread.
    """

    frame: FrameType
    stall_message: str
    location: str


def _run_watchdog(thread_id: int, stop_event: threading.Event) -> None:
    previous = None
    unchanged_poll_count = 0
    printed_messages: set[str] = set()
    while not stop_event.wait(STALL_TIMEOUT_SECONDS / _POLL_COUNT):
        current = _find_active_call(thread_id)
        is_same_call = current and previous and current.frame is previous.frame
        unchanged_poll_count = unchanged_poll_count + 1 if is_same_call else 0
        previous = current
        if current and unchanged_poll_count == _POLL_COUNT and current.stall_message not in printed_messages:
            printed_messages.add(current.stall_message)
            description = current.frame.f_locals["describe_call"]()
            print(
                f"dncm: {description}: {current.stall_message} for {STALL_TIMEOUT_SECONDS:g} s. "
                f"It is at {current.location}. If it is stuck, press Ctrl-C.",
                file=sys.stderr,
                flush=True,
            )


def _find_active_call(thread_id: int) -> _ActiveCall | None:
    """Return the thread's innermost call into user code. A teacher that is inside `step` does not count."""
    stack = get_thread_stack(thread_id)
    codes = [frame.f_code for frame, _ in stack]
    call_index = max(
        (index for index, code in enumerate(codes) if code is call_user_code.__code__), default=len(codes)
    )
    if not (location := find_user_location(stack[call_index + 1 :])):
        return None
    call_frame, _ = stack[call_index]
    inner_codes = codes[call_index + 1 :]
    function_name = next(code.co_name for code in inner_codes if is_user_file(code.co_filename))
    if codes[call_index - 1] is not call_teacher.__code__:
        return _ActiveCall(call_frame, f"{function_name} has not returned", location)
    if any(code.co_name == "step" for code in inner_codes):
        return None
    return _ActiveCall(call_frame, f"the teacher {function_name} has not stepped", location)
