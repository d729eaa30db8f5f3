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

`longmix COMMAND --help` prints the same in the shell. An option that ends in `...` can be repeated. Options that
several commands share are described once, [at the end](#shared-options).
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
    opening, *pages = re.split(r"^(?=## longmix )", _tidy(application().generate_docs()), flags=re.M)
    parts = [[part.strip() for part in re.split(r"^(?=\*\*.+\*\*:$)", page, flags=re.M)] for page in pages]
    counts = Counter(group for _, *groups in parts for group in groups if not group.startswith(_OWN))
    homes = {group: _widest(group, counts) for group in counts}
    uses = Counter(homes[group] for group in counts.elements())
    shared = {}
    for group in sorted(uses, key=uses.get, reverse=True):
        if uses[group] > 1:
            shared.setdefault(_title(group), group)  # any other of that title stays with its command

    text = [_INTRODUCTION, opening.partition("**Commands**:")[2]]
    for head, *groups in parts:
        linked = [group for group in groups if homes.get(group) in shared.values()]
        text += [head, *(group for group in groups if group not in linked)]
        if linked:
            text += ["**Shared options**:", "\n".join(_link(group, homes[group]) for group in linked)]
    text.append("## Shared options")
    for title, group in shared.items():
        text += [f"### {title}", group.partition("\n")[2]]
    return "\n\n".join(part.strip() for part in text) + "\n"


def _tidy(reference):
    """One line for each option, in plain words."""
    for pattern, plain in {
        r"\n {4}(?=\S)": " ",
        r" \*\[default: (False|\(\))\]\*": "",
        r"\*\[default: (.+?)\]\*": r"The default is `\1`.",
        r"\*\[choices: (.+?)\]\*": r"One of: \1.",
        r"\*\*\[required\]\*\*": "Required.",
        r"(?m)`: *$": "`",
        r"FILE \[ARGS": "FILE [FORMULA",
    }.items():
        reference = re.sub(pattern, plain, reference)
    return reference


def _title(group):
    return group.split("**")[1]


def _widest(group, groups):
    """The longest group that has its title and all its lines."""
    return max((other for other in groups if set(group.splitlines()) <= set(other.splitlines())), key=len)


def _link(group, home):
    own, every = (re.findall(r"^\* `(--[\w-]+)", text, flags=re.M) for text in (group, home))
    lacking = [name for name in every if name not in own]
    words, names = ("except", lacking) if len(lacking) <= len(own) else ("only", own)
    exception = f", {words} {', '.join(f'`{name}`' for name in names)}" if names else ""
    return f"* [{_title(home)}](#{slugify(_title(home), '-')}){exception}"


def _names(reference):
    """Its commands and options. The layout around them changes with the version of cyclopts."""
    return set(re.findall(r"^(?:## longmix |\* `--)[\w-]+", reference, flags=re.M))


def _changelog():
    return (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")


if __name__ == "__main__":
    COMMANDS.write_text(commands(), encoding="utf-8")
