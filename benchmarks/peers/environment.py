"""Installs other tools from PyPI into environments of their own, under build/."""

import subprocess
import sys
import sysconfig
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
PROFILERS = ["traceml-ai==0.5.0", "py-spy==0.4.4"]


def install(name: str, requirements: list[str], *, borrow: bool = False) -> Path:
    """The environment's interpreter. With `borrow`, it also sees this one's packages."""
    environment = BUILD / name
    python, stamp = environment / "bin" / "python", environment / "installed"
    wanted = " ".join(requirements)
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    if borrow:
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(environment)}))
        link = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
        (packages / "borrowed.pth").write_text(link)
    subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
    stamp.write_text(wanted)
    return python


def enter_profilers_environment() -> None:
    """Start this script again beside TraceML and py-spy, with the same torch and stepprof."""
    if Path(sys.prefix).resolve() != (BUILD / "peers").resolve():
        python = install("peers", PROFILERS, borrow=True)
        sys.exit(subprocess.run([python, *sys.argv]).returncode)
