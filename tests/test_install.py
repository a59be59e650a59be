"""The package as users get it, away from this checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import PACKAGE_FOLDERS, ROOT

pytestmark = pytest.mark.fresh


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("stepprof-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"stepprof"}
    return wheel


def git_url(_):
    if not (ROOT / ".git").exists() or shutil.which("git") is None:
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


def install(tmp_path, source):
    """Returns the command, and the options that run it beside an example."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source(tmp_path))
    # Borrow the dependencies. A folder named in a .pth file does not have its own .pth files read.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(PACKAGE_FOLDERS))
    shutil.copy(ROOT / "examples/periodic_stall.py", tmp_path)
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": ""}}
    assert str(packages) in run(python, "-c", "import stepprof; print(stepprof)", **options).stdout
    return tmp_path / "env/bin/stepprof", options


@pytest.mark.parametrize("source", [built_wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_the_installed_command_profiles_a_script(tmp_path, source):
    command, options = install(tmp_path, source)
    report = run(command, "run", "periodic_stall.py", **options).stderr
    assert "Every 10 steps: garbage collection" in report and "periodic_stall.py:25" in report
    run(command, "report", "stepprof-runs", "-o", "report.html", **options)
    assert "garbage collection" in (tmp_path / "report.html").read_text()
