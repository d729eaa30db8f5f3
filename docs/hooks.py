"""MkDocs hooks that fill the reference pages from the package itself, so that they list all of it.

`python docs/hooks.py` writes the commands' reference to its file too, for those who read it in a clone.
"""

import inspect
import logging
import re
from collections import Counter
from pathlib import Path

from markdown.extensions.toc import slugify

import longmix
from longmix.cli import application

COMMANDS = Path(__file__).parent / "reference" / "commands.md"
_log = logging.getLogger("mkdocs.hooks")
_OWN = ("**Arguments", "**Parameters")  # these stay with their command
_INTRODUCTION = """\
# Commands

<!-- `python docs/hooks.py` writes this page from the commands' own help. -->

`longmix COMMAND --help` prints the same in the shell. Options that several commands share [come last](#shared-options).
"""


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "reference/commands.md":
        if _names(markdown) != _names(current := commands()):
            _log.warning("reference/commands.md is out of date. Run: python docs/hooks.py")
        return current
    for marker, text in {"functions": _functions, "changelog": _changelog}.items():
        if f"<!-- {marker} -->" in markdown:
            markdown = markdown.replace(f"<!-- {marker} -->", text())
    return markdown


def _functions():
    public = {name: getattr(longmix, name) for name in longmix.__all__}
    return "\n".join(
        f"::: {value.__module__}.{value.__name__}\n    options:\n      heading: longmix.{name}\n"
        for name, value in public.items()
        if inspect.isfunction(value)
    )


def commands():
    """Every command's help. A group of options that several commands have is given once, at the end."""
    opening, *pages = re.split(r"^(?=## longmix )", application().generate_docs(), flags=re.M)
    parts = [[part.strip() for part in re.split(r"^(?=\*\*.+\*\*:$)", page, flags=re.M)] for page in pages]
    counts = Counter(group for _, *groups in parts for group in groups)
    shared = [group for group, count in counts.items() if count > 1 and not group.startswith(_OWN)]
    titles = _titles(shared)

    text = [_INTRODUCTION, opening.partition("**Commands**:")[2]]
    for head, *groups in parts:
        text += [head, *(group for group in groups if group not in titles)]
        if links := [f"[{titles[g].lower()}](#{slugify(titles[g], '-')})" for g in groups if g in titles]:
            text.append(f"**Shared options**: {'; '.join(links)}.")
    text.append("## Shared options")
    for group, title in titles.items():
        text += [f"### {title}", group.partition("\n")[2]]
    return "\n\n".join(part.strip() for part in text) + "\n"


def _titles(groups):
    """Groups that differ under one name are numbered."""
    seen, titles = Counter(), {}
    for group in groups:
        name = group.split("**")[1]
        seen[name] += 1
        titles[group] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return titles


def _names(reference):
    """Its commands and options. The layout around them changes with the version of cyclopts."""
    return set(re.findall(r"^(?:## longmix |\* `--)[\w-]+", reference, flags=re.M))


def _changelog():
    return (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")


if __name__ == "__main__":
    COMMANDS.write_text(commands(), encoding="utf-8")
