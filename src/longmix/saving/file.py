"""Save an estimate, and load one."""

from dataclasses import replace
from typing import Any, BinaryIO

import msgspec
import numpy as np

from longmix.errors import DataError, ModelError
from longmix.io.paths import FilePath, as_path
from longmix.io.write import check_destination, writing
from longmix.results.estimate import Estimate
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.posterior import PosteriorEstimate
from longmix.saving import schema
from longmix.saving.archive import Archive, Arrays, Damaged, pack, starts_as_model
from longmix.saving.design import write_averages, write_design, write_usage
from longmix.saving.likelihood import disclosures, read_likelihood, write_likelihood
from longmix.saving.patients import from_table, read_patients, write_patients
from longmix.saving.posterior import read_posterior, write_posterior
from longmix.saving.problem import problem_arrays, read_problem, write_model
from longmix.version import __version__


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


def save(estimate: Estimate, path: FilePath, include_data: bool) -> tuple[str, ...]:
    """Returns any warnings of what the file gives away unasked."""
    check_target(path)
    if not isinstance(include_data, bool | np.bool_):
        raise ModelError(f"include_data must be True or False, not {include_data!r}.")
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
    return disclosures(estimate) if isinstance(estimate, LikelihoodEstimate) and not include_data else ()


def load(path: FilePath, data: Any) -> LikelihoodEstimate | PosteriorEstimate:
    name = repr(str(path))
    try:
        with _opened(path) as file:
            if not starts_as_model(file):
                raise DataError(f"{name} is not a saved longmix model. To read a table, use longmix.read.")
            return _read(file, data)
    except FileNotFoundError:
        raise DataError(f"There is no file {name}.") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror or error}.") from None
    except Damaged as fault:
        raise DataError(f"{name} is damaged: {fault}. Use another copy, or fit the model again.") from None


def subject_column(path: FilePath) -> str:
    return load(path, None).design.subject


def _contents(estimate: Estimate, include_data: bool) -> tuple[schema.File, Arrays]:
    patients, rows = write_patients(estimate.data) if include_data else (None, {})
    result: schema.Likelihood | schema.Posterior
    if isinstance(estimate, LikelihoodEstimate):
        result, own = write_likelihood(estimate)
    else:
        assert isinstance(estimate, PosteriorEstimate)
        result, own = write_posterior(estimate, include_data)
    description = schema.File(
        format=schema.FORMAT,
        version=schema.VERSION,
        written_by=__version__,
        design=write_design(estimate.design),
        model=write_model(estimate),
        usage=write_usage(estimate.usage),
        averages=write_averages(estimate.averages),
        fingerprints=schema.Fingerprints(estimate.fingerprint, estimate.row_fingerprint),
        notes=estimate.notes,
        warnings=estimate.warnings,
        result=result,
        patients=patients,
    )
    return description, problem_arrays(estimate) | own | rows


def _read(file: BinaryIO, data: Any) -> LikelihoodEstimate | PosteriorEstimate:
    archive = Archive(file)
    saved = _description(archive.description())
    problem = read_problem(saved, archive)
    if data is not None:
        problem = replace(problem, dataset=from_table(data, problem))
    elif saved.patients is not None:
        problem = replace(problem, dataset=read_patients(saved.patients, archive, problem))
    if isinstance(saved.result, schema.Likelihood):
        return read_likelihood(saved.result, archive, problem)
    return read_posterior(saved.result, archive, problem, data is None and saved.patients is not None)


def _description(text: bytes) -> schema.File:
    try:
        header = msgspec.json.decode(text, type=schema.Header)
        if header.format != schema.FORMAT or header.version < 1:
            raise Damaged("it names an unknown format")
        if header.version > schema.VERSION:
            raise DataError(
                f"This model was saved by longmix {header.written_by[:40]}, in format {header.version}. This is "
                f"longmix {__version__}, which reads up to format {schema.VERSION}. Upgrade longmix to open it."
            )
        return msgspec.json.decode(text, type=schema.File)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Damaged(f"model.json is not valid ({str(error)[:200]})") from None


def _opened(path: FilePath) -> BinaryIO:
    path = as_path(path)
    if path.exists() and not path.is_file():  # a pipe would wait for ever
        raise OSError("it is a folder or a device, not a file")
    return path.open("rb")


def _plain(number: np.generic) -> object:
    return number.item()
