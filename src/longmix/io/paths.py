"""A file's name, as a user gives it."""

import errno
import os
from pathlib import Path

from longmix.errors import DataError

FilePath = str | os.PathLike[str]


def as_path(name: FilePath) -> Path:
    """With ~ for the home folder. A name that no file can have is refused."""
    if not isinstance(name, str | os.PathLike):
        raise DataError(f"A file's name is needed, not {type(name).__name__}.")
    try:
        os.stat(name)
    except ValueError:  # a NUL, or a character that the system cannot spell
        raise DataError(f"No file can be named {str(name)!r}.") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise DataError(f"The name that starts {str(name)[:60]!r} is too long for a file.") from None
    return Path(os.path.expanduser(name))  # Path.expanduser fails on a name such as ~visits.csv
