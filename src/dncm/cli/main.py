"""The `dncm` entry point: parses the arguments, runs one command, and maps errors to exit codes.

Slow imports are lazy, so that they happen after the SIGINT handler is installed.
"""

import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress

lazy import tyro

from dncm.cli import interrupt
from dncm.core.errors import Diverged, InexactProgram, UserError
from dncm.runtime.user_code import convert_user_errors, find_user_location, watch_for_stalls
lazy from dncm.cli.commands import COMMANDS, Command
lazy from dncm.cli.printing import print_note
lazy from dncm.runtime.cache import IS_CLI_PROCESS, set_up_jax

_EXIT_FAILED_RESULT = 1
_EXIT_USER_ERROR = 2
_EXIT_INTERNAL_ERROR = 70  # EX_SOFTWARE
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code.

    If `arguments` is None, it reads `sys.argv` and changes global state: the SIGINT handler and JAX's setup.
    """
    if arguments is not None:
        try:
            return _run_command(arguments)
        except KeyboardInterrupt as error:
            print(
                interrupt.format_message(find_user_location(traceback.walk_tb(error.__traceback__))),
                file=sys.stderr,
            )
            return interrupt.EXIT_CODE
    handler = interrupt.InterruptHandler()
    try:
        IS_CLI_PROCESS.set()
        set_up_jax()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a symbol need not be in the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        return _run_command(sys.argv[1:])
    except KeyboardInterrupt:
        handler.is_interrupted = True
        raise
    except Exception:  # noqa: BLE001, since Python would exit with 1, which a script reads as a result
        if not handler.is_interrupted:
            traceback.print_exc()
        return _EXIT_INTERNAL_ERROR
    finally:
        if handler.is_interrupted:  # a library may have suppressed the exception, or raised another
            with suppress(OSError):
                sys.stdout.flush()
            handler.terminate_process()


def _run_command(arguments: Sequence[str]) -> int:
    command = _parse_arguments(arguments)
    try:
        with convert_user_errors(f"dncm {arguments[0]}"), watch_for_stalls():
            return command.execute()
    except (UserError, Diverged, InexactProgram) as error:
        print_note(str(error))
        return _EXIT_USER_ERROR if isinstance(error, UserError) else _EXIT_FAILED_RESULT
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE


def _parse_arguments(arguments: Sequence[str]) -> Command:
    # The help must be ASCII. Writing to a buffer, tyro draws ASCII boxes, so only its bullets need replacing.
    help_text = io.StringIO()
    try:
        with redirect_stdout(help_text):
            return tyro.extras.subcommand_cli_from_dict(
                {name: COMMANDS[name] for name in arguments[:1] if name in COMMANDS} or COMMANDS,
                prog="dncm",
                description="Train neural machines from examples plus partial execution traces.",
                args=arguments or ["--help"],
                config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
            )
    finally:
        sys.stdout.write(help_text.getvalue().replace("\N{BULLET}", " "))
