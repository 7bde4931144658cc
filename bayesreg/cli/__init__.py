"""The `bayesreg` command."""

import io
import os
import sys
import warnings

import click

from bayesreg.cli.commands import commands
from bayesreg.errors import ConvergenceError, ConvergenceWarning, InputError
from bayesreg.results.tables import printable

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130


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


def main() -> None:
    os.environ.setdefault("MPLBACKEND", "agg")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.exit(run())
