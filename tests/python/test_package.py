"""pip installs the package. It builds with this environment's flit_core, and downloads nothing."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

pytestmark = pytest.mark.unsanitized

IMPORT = "import sys; sys.modules['torch'] = None; import parity; print(parity.__file__)"


def pip(command, *arguments):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)


def wheel(folder):
    pip("wheel", ROOT / "python", "--wheel-dir", folder)
    return next(folder.glob("parity-*-py3-none-any.whl"))


def git_url(folder):
    shutil.copytree(ROOT / "python", folder / "python")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", folder]
    for words in ("init -q", "add .", "commit -q --no-gpg-sign -m package"):
        subprocess.run([*git, *words.split()], check=True)
    return f"git+{folder.as_uri()}#subdirectory=python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_package_is_typed_and_imports_without_torch(tmp_path, source):
    site = tmp_path / "site"
    pip("install", source(tmp_path / "source"), "--target", site)
    environment = os.environ | {"PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", IMPORT], env=environment, text=True)
    assert found.strip() == str(site / "parity/__init__.py")
    assert (site / "parity/py.typed").exists()
