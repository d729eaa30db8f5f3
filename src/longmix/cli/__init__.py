"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from longmix.cli.reporting import TYPED
from longmix.errors import LongmixError, LongmixWarning, printable
from longmix.version import __version__

COMMANDS = [
    "fit",
    "sample",
    "compare",
    "bootstrap",
    "simulate",
    "study",
    "predict",
    "slopes",
    "egfr",
    "demo",
]

app = App(
    name="longmix",
    help="Mixed models for repeated measurements on patients: skewed, curved, and several markers at once.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=()),
    result_action="return_none",
)
for _place, _name in enumerate(COMMANDS):
    app.command(getattr(import_module(f"longmix.cli.{_name}"), _name), sort_key=_place)


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake exits with 2 and a message."""
    # A command is mostly imports. Searching them for garbage, as they load and at exit, takes a fifth of its time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the system's encoding may lack a label's letters
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    TYPED.set(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            warnings.simplefilter("default", LongmixWarning)
            app(arguments, exit_on_error=False, print_error=False)
    except (LongmixError, CycloptsError) as error:
        print("longmix:", *map(printable, str(error).split("\n")), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _show_warning(shown: set[str], message: object, *_: object, **__: object) -> None:
    if (text := printable(str(message))) not in shown:
        shown.add(text)
        print(f"longmix: warning: {text}", file=sys.stderr)
