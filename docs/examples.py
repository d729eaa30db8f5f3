"""Run the manual's examples: `make examples`.

Each page runs from top to bottom in an empty folder: its ```python blocks, and its ```sh blocks that start with
`longmix`. A block fenced as ```py or ```console is only shown.

A ```text block straight after an example is its output. It may leave parts out, but its words and numbers must be
printed, in that order. Draws differ between processors, so nothing is compared once a page has sampled a posterior.
"""

import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import longmix

ROOT = Path(__file__).parents[1]
_THIS_LONGMIX = 'longmix() { "$PYTHON" -m longmix "$@"; }\n'
_ITEM = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]+")


def examples(page):
    """Each block that runs, with the output that the page shows for it."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [
        (block, after.content if after and after.info == "text" else "")
        for block, after in pairwise([*tokens, None])
        if block.info == "python" or (block.info == "sh" and block.content.startswith("longmix"))
    ]


def agree(shown, printed):
    """A decimal may have been rounded the other way."""
    if "." in shown and "." in printed:
        return abs(float(shown) - float(printed)) < 1.5 * 10 ** -len(shown.partition(".")[2])
    return shown == printed


def first_missing(shown, printed):
    wanted, found = (_ITEM.findall(text.replace("\N{MINUS SIGN}", "-")) for text in (shown, printed))
    rest = iter(found)
    return next((item for item in wanted if not any(agree(item, own) for own in rest)), None)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if examples(page)]


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")  # or pandas would hide some
    names = {"__name__": "__main__"}
    for block, shown in examples(page):
        if block.info == "python":
            above = "\n" * (block.map[0] + 1)  # so that a traceback gives the page's own line
            exec(compile(above + block.content, page, "exec"), names)
        else:
            command = ["bash", "-euo", "pipefail", "-c", _THIS_LONGMIX + block.content]
            subprocess.run(command, check=True, env=os.environ | {"PYTHON": sys.executable}, timeout=900)
        printed = capfd.readouterr().out
        if not any(isinstance(value, longmix.Posterior) for value in names.values()):
            missing = first_missing(shown, printed)
            assert missing is None, f"The example at line {block.map[0] + 1} prints no {missing}:\n{printed}"
