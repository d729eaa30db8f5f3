"""Save an estimate, and load one. docs/reference/format.md describes the file."""

from dataclasses import replace
from typing import Any, BinaryIO

import msgspec
import numpy as np

from longmix.errors import DataError, LongmixError, ModelError
from longmix.io.paths import FilePath, as_path
from longmix.io.write import check_destination, writing
from longmix.results.estimate import Estimate
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.posterior import PosteriorEstimate
from longmix.saving import format1
from longmix.saving.archive import Archive, Arrays, Damaged, pack, require, starts_as_model, unpack
from longmix.saving.disclosure import UNSCREENED, is_unscreened, require_private
from longmix.saving.likelihood import SavedLikelihood, read_likelihood, write_likelihood
from longmix.saving.patients import from_table, plain_ids, read_patients, write_patients
from longmix.saving.posterior import SavedPosterior, read_posterior, write_posterior
from longmix.saving.problem import SavedProblem, read_problem, write_problem
from longmix.status import working
from longmix.version import __version__

FORMAT, VERSION = "longmix model", 2


class Header(msgspec.Struct):
    """What every format starts with."""

    format: str
    version: int
    written_by: str


class Description(Header):
    problem: SavedProblem
    result: SavedLikelihood | SavedPosterior
    ids: list[int | float | str] | None  # of the patients, if their rows are included
    centres: list[int | float | str] | None = None  # the names behind the codes of those rows


def is_saved_model(path: FilePath) -> bool:
    try:
        with _opened(path) as file:
            return starts_as_model(file)
    except OSError:
        return False


def check_target(path: FilePath) -> None:
    """Only a saved model may be replaced. So no input ever is, however it was read."""
    target = check_destination(path)
    if target.exists() and target.stat().st_size and not is_saved_model(target):
        raise DataError(
            f"Will not write over {str(path)!r}, which is not a saved model. Choose another name."
        )


@working("saving")
def save(estimate: Estimate, path: FilePath, include_data: bool) -> tuple[str, ...]:
    """Returns any warnings."""
    check_target(path)
    if not isinstance(include_data, bool | np.bool_):
        raise ModelError(f"include_data must be True or False, not {include_data!r}.")
    if not include_data:
        require_private(estimate)
    description, arrays = _contents(estimate, include_data)
    with writing(path) as file:
        pack(file, msgspec.json.format(msgspec.json.encode(description, enc_hook=_plain), indent=1), arrays)
        file.flush()
        try:  # while the result is still in memory, rather than on the day that it is needed
            with open(file.name, "rb") as draft:
                _read(draft, None)
        except Damaged as fault:
            raise ModelError(
                f"This result cannot be saved, because it would not load again: {fault}."
            ) from None
    return (UNSCREENED,) * is_unscreened(estimate)


def load(path: FilePath, data: Any, events: Any = None) -> LikelihoodEstimate | PosteriorEstimate:
    name = repr(str(path))
    try:
        with _opened(path) as file:
            if not starts_as_model(file):
                raise DataError(f"{name} is not a saved longmix model. To read a table, use longmix.read.")
            return _read(file, data, events)
    except FileNotFoundError:
        raise DataError(f"There is no file {name}.") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror or error}.") from None
    except Damaged as fault:
        raise DataError(f"{name} is damaged: {fault}. Use another copy, or fit the model again.") from None


def subject_column(path: FilePath) -> str:
    return load(path, None).design.subject


def _contents(estimate: Estimate, include_data: bool) -> tuple[Description, Arrays]:
    ids, rows = write_patients(estimate.data) if include_data else (None, {})
    problem, shared = write_problem(estimate, screened=not (include_data or is_unscreened(estimate)))
    result: SavedLikelihood | SavedPosterior
    if isinstance(estimate, LikelihoodEstimate):
        result, own = write_likelihood(estimate, include_data)
    else:
        assert isinstance(estimate, PosteriorEstimate)
        result, own = write_posterior(estimate, include_data)
    names = estimate.data.centres if include_data else None
    centres = None if names is None else plain_ids(names.tolist())
    return Description(FORMAT, VERSION, __version__, problem, result, ids, centres), shared | own | rows


def _read(file: BinaryIO, data: Any, events: Any = None) -> LikelihoodEstimate | PosteriorEstimate:
    saved, archive = _understood(*unpack(file))
    problem = read_problem(saved.problem, archive)
    if data is not None:
        problem = replace(problem, dataset=from_table(data, problem, events))
    elif saved.ids is not None:
        problem = replace(problem, dataset=read_patients(saved.ids, saved.centres, archive, problem))
    if isinstance(saved.result, SavedLikelihood):
        return read_likelihood(saved.result, archive, problem)
    return read_posterior(saved.result, archive, problem, data is None and saved.ids is not None)


def _understood(text: bytes, archive: Archive) -> tuple[Description, Archive]:
    """In the present format, whichever it was written in."""
    try:
        fields = msgspec.json.decode(text)
        header = msgspec.convert(fields, Header)
        require(header.format == FORMAT and header.version >= 1, "it names an unknown format")
        if header.version <= VERSION:
            fields, archive = format1.migrate(fields, archive) if header.version == 1 else (fields, archive)
            saved = msgspec.convert(fields, Description)
            _require_known(fields, msgspec.to_builtins(saved))
            return saved, archive
    except Damaged:
        raise
    except (LongmixError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Damaged(f"model.json is not valid ({str(error)[:200]})") from None
    raise DataError(
        f"This model was saved by longmix {header.written_by[:40]}, in format {header.version}. This is "
        f"longmix {__version__}, which reads up to format {VERSION}. Upgrade longmix to open it."
    )


def _require_known(given: Any, taken: Any) -> None:
    """Decoding a record passes over unknown fields. One might be an option without which the model is another."""
    if isinstance(given, dict):
        for name, value in given.items():
            require(name in taken, f"model.json has a field that this version does not know, {name[:40]!r}")
            _require_known(value, taken[name])
    elif isinstance(given, list):
        for pair in zip(given, taken, strict=False):
            _require_known(*pair)


def _opened(path: FilePath) -> BinaryIO:
    path = as_path(path)
    if path.exists() and not path.is_file():  # a pipe would wait for ever
        raise OSError("it is a folder or a device, not a file")
    return path.open("rb")


def _plain(number: np.generic) -> object:
    return number.item()
