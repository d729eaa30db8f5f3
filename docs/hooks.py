"""MkDocs hooks that fill the reference pages from the package itself, so that they list all of it."""

import inspect
from pathlib import Path

import longmix
from longmix.cli import app


def on_page_markdown(markdown, **_):
    for marker, text in {"functions": _functions, "commands": _commands, "changelog": _changelog}.items():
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


def _commands():
    return app.generate_docs()


def _changelog():
    return (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
