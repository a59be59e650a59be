"""Which frames are the user's, and what they are called."""

import sys

import pytest

from stepprof import analyze
from tests.support import call, write_script

LOOP = """
import time, stepprof
with stepprof.profile(out="runs", quiet=True) as prof:
    for step in prof.steps(range(40)):
        time.sleep(0.01)
        if step % 10 == 9:
            pause(0.2)
"""


def site_of_stall(folder, script):
    result = call([sys.executable, write_script(folder, script)], cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return analyze(folder / "runs").findings[0].site


@pytest.mark.parametrize("name", ["<string>", "<generated pause>"])
def test_generated_code_is_not_the_users(tmp_path, name):
    code = "def pause(seconds): time.sleep(seconds)"
    site = site_of_stall(tmp_path, f"exec(compile({code!r}, {name!r}, 'exec'))\n{LOOP}")
    assert (site.file, site.source) == (str(tmp_path / "train.py"), "pause(0.2)")


@pytest.mark.parametrize("as_kernel", [False, True])
def test_a_notebook_cell_is_named_by_its_number(tmp_path, as_kernel):
    pytest.importorskip("IPython")
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
        config = Config(HistoryManager=Config(hist_file=":memory:"))
        shell = InteractiveShell.instance(config=config)
        if {as_kernel}:  # Jupyter's kernel gives each cell the name of a temporary file.
            shell.compile.get_code_name = lambda raw, code, n: f"ipykernel_7/{{hash(raw)}}.py"
        for cell in ["1", "2", "def pause(seconds):\\n    time.sleep(seconds)", {LOOP!r}]:
            shell.run_cell(cell, store_history=True).raise_error()
    """
    site = site_of_stall(tmp_path, script)
    assert (site.file, site.line, site.source) == ("In[3]", 2, "time.sleep(seconds)")
