import numba
import pytest


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """For a test that looks at what was compiled, which a second run would only load."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
