"""What it takes to get a result again."""

import platform
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise

import pandas as pd

from longmix.design.where import Where
from longmix.errors import listed
from longmix.io.options import Options
from longmix.report.html.page import Block, Code, said
from longmix.results.calls import Call
from longmix.results.document import Section
from longmix.results.estimate import Estimate
from longmix.version import __version__

_NAMES = {
    "data": "data is the table that was analysed, which this report does not hold.",
    "scenario": "scenario is the one that was stated for this study.",
}
_PACKAGES = ("numpy", "scipy", "pandas", "numba", "matplotlib")


@dataclass(frozen=True)
class Command:
    """A shell command with stand-ins for its files, whose own names and folders might name a patient."""

    words: tuple[str, ...]  # after "longmix"
    digests: dict[str, str]  # the SHA-256 of the file behind each stand-in
    seeded: bool  # whether the line fixes the seed already

    def line(self, estimates: Collection[Estimate]) -> str:
        """Without a test of the subject's or the centre's column, which would name patients."""
        ids = {name for own in estimates for name in (own.design.subject, own.design.centre)}
        ids |= {word for option, word in pairwise(self.words) if option == "--subject"}
        shown = (
            _without_ids(word, ids) if option == "--where" else word
            for option, word in pairwise(["longmix", *self.words])
        )
        return shlex.join(["longmix", *shown])


def _without_ids(test: str, ids: Collection[str | None]) -> str:
    columns = Where(test).columns
    if any(name in ids or Options().may_be_id(name) for name in columns):
        return f"a test of {listed(columns)}, which is withheld"
    return test


def provenance(
    call: Call | None, seeds: Sequence[int], command: Command | None, estimates: Collection[Estimate]
) -> Sequence[Block]:
    blocks: list[Block] = []
    if command is not None:
        files = (
            f"{name} stands for the file whose SHA-256 is {digest}."
            for name, digest in command.digests.items()
        )
        chosen = f" --seed {seeds[0]}" if len(seeds) == 1 and not command.seeded else ""
        blocks += [Code("In the shell", command.line(estimates) + chosen), said(*files)]
    if call is not None:
        blocks.append(Code("In Python", f"result = {call}"))
        blocks += [said(text) for name, text in _NAMES.items() if re.search(rf"[ (]{name}[,)]", str(call))]
    chance = (
        f"Seed{'s' * (len(seeds) > 1)}: {listed(seeds, most=100)}."
        if seeds
        else "The estimates need no seed."
    )
    versions = {"longmix": __version__, "Python": platform.python_version()} | {
        n: version(n) for n in _PACKAGES
    }
    system = f"{chance} This report was written on {platform.system()} ({platform.machine()}), with these versions."
    return [*blocks, Section("Seed and versions", pd.DataFrame([versions]), (system,))]
