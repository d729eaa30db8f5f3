"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import is_dataclass
from functools import partial
from importlib import import_module
from itertools import combinations
from pathlib import Path

from cyclopts import App, CycloptsError, Parameter

from longmix.cli.process import exiting_on_interrupt, surviving_lost_output
from longmix.cli.reporting import TYPED
from longmix.errors import LongmixError, LongmixWarning, printable
from longmix.io.paths import as_path
from longmix.io.write import check_destination
from longmix.version import __version__

COMMANDS = [
    "fit",
    "sample",
    "compare",
    "validate",
    "bootstrap",
    "simulate",
    "study",
    "sample_size",
    "predict",
    "risk",
    "slopes",
    "subgroups",
    "dropout",
    "sensitivity",
    "tipping_point",
    "impute",
    "pool",
    "plot",
    "egfr",
    "demo",
    "compile",
]
_OUTPUTS = ("save", "report", "checkpoint", "out", "table", "plot")  # the options that name a file to write


def application(commands: Sequence[str] = COMMANDS) -> App:
    app = App(
        name="longmix",
        help="Mixed models for repeated measurements on patients: skewed, curved, and several markers at once.",
        version=__version__,
        default_parameter=Parameter(negative_iterable=()),
    )
    for place, name in enumerate(commands):
        app.command(getattr(import_module(f"longmix.cli.{name}"), name), sort_key=place)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake exits with 2 and a message, chains that did not converge with 3, and Ctrl-C with 130."""
    # A command is mostly imports. Searching them for garbage, as they load and at exit, takes a fifth of its time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the system's encoding may lack a label's letters
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    TYPED.set(sys.argv[1:] if arguments is None else arguments)
    owns_process = arguments is None
    with exiting_on_interrupt() if owns_process else nullcontext(), surviving_lost_output():
        try:
            _run(TYPED.get())
        except (LongmixError, CycloptsError) as error:
            print("longmix:", *map(printable, str(error).split("\n")), file=sys.stderr)
            sys.exit(2)
        except MemoryError:
            print("longmix: Out of memory. Use fewer rows or terms, or a larger machine.", file=sys.stderr)
            sys.exit(2)


def _run(words: Sequence[str]) -> None:
    named = [name for name in COMMANDS if [name.replace("_", "-")] == [*words[:1]]]
    command, given, _ = application(named or COMMANDS).parse_args(
        words, exit_on_error=False, print_error=False
    )
    _require_separate_outputs(given.arguments)
    with warnings.catch_warnings():
        warnings.showwarning = partial(_show_warning, set())
        warnings.simplefilter("default", LongmixWarning)
        command(*given.args, **given.kwargs)


def _require_separate_outputs(arguments: Mapping[str, object]) -> None:
    options = dict(arguments)
    for group in filter(is_dataclass, arguments.values()):
        options |= vars(group)
    files = {f"--{name}": as_path(path) for name in _OUTPUTS if isinstance(path := options.get(name), Path)}
    if isinstance(events := options.get("events"), Path):  # an input that every command may have
        for path in files.values():
            check_destination(path, [events])
    # Some systems do not tell capitals from small letters.
    places = {option: os.path.realpath(path).casefold() for option, path in files.items()}
    for first, second in combinations(files, 2):
        if places[first] == places[second]:
            raise LongmixError(
                f"{first} and {second} both name {str(files[first])!r}. Give each its own file."
            )
    for option, path in files.items():
        with suppress(OSError, ValueError):  # no such file yet, or the output is not a file
            if os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno())):
                raise LongmixError(
                    f"The printed output and {option} both go to {str(path)!r}. Give each its own file."
                )


def _show_warning(shown: set[str], message: object, *_: object, **__: object) -> None:
    if (text := printable(str(message))) not in shown:
        shown.add(text)
        print(f"longmix: warning: {text}", file=sys.stderr)
