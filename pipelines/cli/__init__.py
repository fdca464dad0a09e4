"""The `recnn` command: parse, call one function, print."""

import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from ..console import printable
from ..errors import RunError, UserError
from .parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 2 for a mistake in the call or the data, and 1 for anything else."""
    if hasattr(sys.stdout, "reconfigure"):  # A file's name may hold bytes that are not text.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    hint = ""
    try:
        options = vars(build_parser().parse_args(arguments))
        module, _, function = options.pop("command").partition(":")
        if module == "train":
            hint = " Repeat the command with --resume to continue."
        command = importlib.import_module(f"..commands.{module}", __package__)
        return int(getattr(command, function or "main")(**options) or 0)
    except UserError as error:
        return _fail(str(error), 2)
    except RunError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail(f"Stopped.{hint}", 1)
    except BrokenPipeError:  # As in `recnn predict ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        cause = f"{error.strerror or error}{f' ({error.filename})' if error.filename else ''}."
        mistakes = (
            errno.ENOENT,
            errno.ENOTDIR,
            errno.EISDIR,
            errno.EEXIST,
            errno.EACCES,
            errno.EROFS,
        )
        return _fail(cause, 2) if error.errno in mistakes else _fail(cause + hint, 1)
    except Exception as error:
        tensorflow = sys.modules.get("tensorflow")
        # This is how TensorFlow reports a full disk, no memory, or a worker that has gone.
        quiet = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"
        if not (quiet and tensorflow and isinstance(error, tensorflow.errors.OpError)):
            raise
        return _fail(f"TensorFlow stopped: {_cause(error)}.{hint}", 1)


def _cause(error: Exception) -> str:
    """A graph's error puts its cause last, after Python's stack and before the node's name."""
    lines = [line.strip() for line in str(error).partition("[[")[0].splitlines()]
    return next(filter(None, reversed(lines)), type(error).__name__).rstrip(".")


def _fail(message: str, status: int) -> int:
    print(f"recnn: {printable(message)}", file=sys.stderr)
    return status
