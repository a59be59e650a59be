"""The program gets its own modules, and stepprof the standard ones of the same name."""

import os
import sys

import pytest

from stepprof import analyze
from tests.support import ROOT, STEPPROF, call, write_script

# Set this to try the start-up in another version of Python, which needs no packages.
PYTHON = os.environ.get("STEPPROF_TEST_PYTHON", sys.executable)
RUN = [*STEPPROF, "run", "-q", "--", PYTHON]
NAMES = ["resource", "random", "json", "platform", "signal", "fcntl", "ctypes", "argparse", "org"]
STEPS = """
    import stepprof
    with stepprof.profile(quiet={quiet}) as prof:
        for step in prof.steps(range(5)):
            pass
"""


def write_namesakes(folder, names=NAMES):
    folder.mkdir(exist_ok=True)
    for name in names:
        write_script(folder, "print('running my', __name__)", f"{name}.py")


def output(command, folder, paths=()):
    env = {"PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT]))}
    result = call(command, cwd=folder, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("place", ["beside the script", "PYTHONPATH", "added later"])
def test_each_side_gets_its_own_module(tmp_path, place):
    folder = tmp_path if place == "beside the script" else tmp_path / "library"
    write_namesakes(folder)
    first = "import sys; sys.path.insert(0, 'library')" if place == "added later" else ""
    imports = f"\n    {first}\n    import {', '.join(NAMES)}"
    paths = [folder] if place == "PYTHONPATH" else []
    plain = output([PYTHON, write_script(tmp_path, imports)], tmp_path, paths)
    assert "running my random" in plain
    script = write_script(tmp_path, imports + STEPS.format(quiet=True))
    assert output([*RUN, script], tmp_path, paths) == plain
    assert analyze(tmp_path / "stepprof-runs").steps.count == 5


def test_no_module_that_could_have_a_namesake_is_left_imported(tmp_path):
    program = """if True:
        import sys
        from _frozen_importlib import BuiltinImporter, FrozenImporter
        for name in {name.partition(".")[0] for name in sys.modules}:
            if not BuiltinImporter.find_spec(name) and not FrozenImporter.find_spec(name):
                print(name)
    """
    plain = output([PYTHON, "-c", program], tmp_path).split()
    assert set(output([*RUN, "-c", program], tmp_path).split()) == {*plain, "stepprof"}


def test_a_standard_module_never_exists_twice(tmp_path):
    script = write_script(
        tmp_path,
        """
        import sys
        ours = sys.modules["stepprof.capture.core.threads.cpu_time"].threading
        assert "threading" not in sys.modules
        import threading, json.decoder, importlib, pickle
        assert threading is ours and json is sys.modules["stepprof.capture.options"].json
        assert type(threading.__spec__.loader).__name__ == "SourceFileLoader"
        assert json.decoder.re is sys.modules["re"]
        assert pickle.loads(pickle.dumps(json.JSONDecoder)) is json.decoder.JSONDecoder
        dumps = json.dumps
        assert importlib.reload(json).dumps is not dumps
        threading.Timer(0.05, print, ["awaited at exit"]).start()
        """,
    )
    assert output([*RUN, script], tmp_path) == "awaited at exit\n"


def test_a_module_that_we_imported_can_be_run(tmp_path):
    plain = output([PYTHON, "-m", "platform"], tmp_path)
    assert output([*RUN, "-m", "platform"], tmp_path) == plain


def test_a_namesake_that_the_user_s_sitecustomize_imported_stays(tmp_path):
    write_namesakes(tmp_path / "library", ["json"])
    write_script(tmp_path / "library", "import json; json.WHO = 'mine'", "sitecustomize.py")
    script = write_script(tmp_path, STEPS.format(quiet=True) + "    import json; print(json.WHO)")
    assert output([*RUN, script], tmp_path, [tmp_path / "library"]).endswith("json\nmine\n")
    assert analyze(tmp_path / "stepprof-runs").steps.count == 5


def test_a_spawned_process_gets_the_program_s_module(tmp_path):
    write_script(tmp_path, "WHO = 'mine'", "resource.py")
    script = write_script(
        tmp_path,
        """
        import multiprocessing, resource
        def who():
            return resource.WHO
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(who))
        """,
    )
    assert output([*RUN, script], tmp_path) == "mine\n"


@pytest.mark.parametrize("command", [[sys.executable], [*STEPPROF, "run"]], ids=["block", "run"])
def test_the_report_is_made_beside_the_user_s_modules(tmp_path, command):
    write_namesakes(tmp_path)
    script = write_script(tmp_path, STEPS.format(quiet=False) + "    import random")
    result = call([*command, script], cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "running my random\n")
    assert "5 steps in" in result.stderr
