"""A ledger on disk, from which a killed run resumes. It holds estimates and digests: no data, no code."""

import json
import time
import zipfile
from pathlib import Path

import numpy as np

from longmix.errors import LongmixError, listed
from longmix.io.write import writing
from longmix.studies.job import Job, Ledger, settle
from longmix.version import __version__

SAVE_SECONDS = 2.0
_FORMAT = "longmix checkpoint 1"


class Checkpoint:
    def __init__(self, path: Path, job: Job) -> None:
        from joblib import hash as digest

        self._path, self._job, self._due = path, job, 0.0
        parts = {**job.identity(), "longmix version": __version__}
        self._digests = {name: digest(part, "sha1") for name, part in parts.items()}

    def resume(self, seed: int | None) -> Ledger:
        """The work so far. A new file is written at once, so that a bad path fails before the work does."""
        if not self._path.exists():
            self.save(ledger := Ledger.blank(self._job, settle(seed)))
            return ledger
        digests, ledger = self._read()
        differing = [name for name, digest in self._digests.items() if digests.get(name) != digest]
        differing += ["seed"] if seed not in (None, ledger.seed) else []
        if differing or ledger.values.shape != self._job.shape:
            raise LongmixError(
                f"The checkpoint {self._path} belongs to another run: it differs in {listed(differing or ['size'])}. "
                "Repeat that run's call, or name another file."
            )
        return ledger

    def save_if_due(self, ledger: Ledger) -> None:
        if time.monotonic() >= self._due:
            self.save(ledger)

    def save(self, ledger: Ledger) -> None:
        start = time.monotonic()
        header = {
            "format": _FORMAT,
            "digests": self._digests,
            "seed": ledger.seed,
            "failures": ledger.failures,
        }
        with writing(self._path) as file:
            np.savez(file, header=np.bytes_(json.dumps(header)), values=ledger.values, done=ledger.done)
        self._due = start + max(SAVE_SECONDS, 30 * (time.monotonic() - start))

    def _read(self) -> tuple[dict[str, str], Ledger]:
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                header, values, done = json.loads(stored["header"].item()), stored["values"], stored["done"]
            if header["format"] != _FORMAT or done.shape != values.shape[:1]:
                raise ValueError
            failures = {int(task): str(reason) for task, reason in header["failures"].items()}
            return dict(header["digests"]), Ledger(
                int(header["seed"]), values.astype(float), done.astype(bool), failures
            )
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise LongmixError(
                f"{self._path} is not a longmix checkpoint, or is damaged. It was left as it is: name another file."
            ) from error
