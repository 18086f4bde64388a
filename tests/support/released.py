"""The first release, checked out from this repository's history, for tests that run old programs against new ones."""

import atexit
import io
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.support.data import ROOT

RELEASE = "da5c6f2"


@cache
def released():
    """A folder for PYTHONPATH, under which `secondpass` and `tests` are those of the release."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE}: run `git fetch --unshallow`")
    folder = Path(tempfile.mkdtemp(prefix="secondpass-released-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    (package := folder / "secondpass").mkdir()
    (package / "__init__.py").touch()  # Or the installed package would win over a bare folder.
    for name in ("schemas", "agents", "streams", "ops"):
        (folder / name).rename(package / name)
    return folder
