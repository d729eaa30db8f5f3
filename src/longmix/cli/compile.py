"""longmix compile"""

import sys
import time


def compile(*, workers: int | None = None, progress: bool = True) -> None:
    """Compile for every kind of model now, so that no later run waits. For images and shared installs.

    Parameters
    ----------
    workers
        Local processes. By default, one for each core.
    progress
        Whether to show each step on stderr.
    """
    from longmix.compiling.build import build
    from longmix.compiling.rehearsals import REHEARSALS

    began = time.monotonic()

    def show(step: str) -> None:
        if progress:
            print(f"longmix: {step}, after {time.monotonic() - began:.0f} s", file=sys.stderr)

    print(build(REHEARSALS, workers, show))
