"""`make test-quick` leaves out the tests that start a process, and fails any that slips in."""

import re
import sys

from tests.support import call, write_script

TESTS = """
    import contextlib, os, pytest
    from tests import support

    @pytest.fixture
    def output():
        return support.stepprof("--version").stdout

    def test_in_process(): pass
    def test_through_a_helper(): support.report_of("absent")
    def test_through_a_fixture(output): pass
    @pytest.mark.starts_process
    def test_marked(): os.system("touch started")
    def test_unseen(): os.system("touch started")
    def test_unseen_and_caught():
        with contextlib.suppress(OSError):
            os.popen("touch started").close()
"""


def test_only_tests_without_a_process_pass(tmp_path):
    write_script(tmp_path, TESTS, "test_some.py")
    options = ["-p", "tests.processes.plugin", "--no-processes", "-rA"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = call([sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=env).stdout
    assert re.findall(r"^([A-Z]+) test_some.py::test_(\w+)", output, re.MULTILINE) == [
        ("PASSED", "in_process"),
        ("FAILED", "unseen"),
        ("FAILED", "unseen_and_caught"),
    ]
    assert "3 deselected" in output and not (tmp_path / "started").exists()
