"""The `bayesreg` command."""

import io
import os
import sys
import traceback
import warnings

import click

from bayesreg.cli.commands import commands
from bayesreg.errors import ConvergenceError, ConvergenceWarning, InputError
from bayesreg.results.tables import printable

BAD_INPUT, NOT_CONVERGED, CRASHED, INTERRUPTED, PIPE_CLOSED = 2, 3, 4, 130, 141


def _fail(message: object, status: int) -> int:
    click.echo(f"Error: {printable(str(message))}", err=True)
    return status


def run(arguments: list[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            warnings.simplefilter("ignore", ConvergenceWarning)  # The printed posterior says it.
            return commands.main(arguments, "bayesreg", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except InputError as error:
        return _fail(error, BAD_INPUT)
    except MemoryError as error:
        return _fail(f"This needs more memory than the machine has. {error}", BAD_INPUT)
    except ConvergenceError as error:
        return _fail(error, NOT_CONVERGED)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", INTERRUPTED)
    except SystemExit as error:
        # Click answers a closed pipe with status 1, which here means "disagree".
        return PIPE_CLOSED if error.code else 0
    except BaseException:  # A panic in a Rust library is not an Exception.
        traceback.print_exc()
        return _fail("bayesreg failed unexpectedly. This is not a verdict on the model or the data.", CRASHED)


def main() -> None:
    os.environ.setdefault("MPLBACKEND", "agg")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.exit(run())
