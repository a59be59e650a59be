"""Training that runs on another thread than the main one."""

import pytest

from tests.stopping.jobs import OLD, contents, stop, write_job, write_old

JOB = """
def fit(_=None):
    try:
        train()
    finally:
        time.sleep(0.1)
        put("model"), print("thread cleaned up")
        {}
try:
    {}
    print("went on")
finally:
    put("model"), print("main cleaned up")
"""
STARTS = {
    "joined": "thread = threading.Thread(target=fit); thread.start(); thread.join()",
    "daemon": "threading.Thread(target=fit, daemon=True).start(); time.sleep(500)",
    "pool": "concurrent.futures.ThreadPoolExecutor(1).submit(fit).result()",
    "own_handler": "import signal; signal.signal(signal.SIGURG, signal.SIG_DFL);"
    " thread = threading.Thread(target=fit); thread.start(); thread.join()",
}


@pytest.mark.parametrize("start", STARTS)
def test_both_threads_clean_up_and_neither_goes_on(tmp_path, start):
    write_old(tmp_path, "model")
    write_job(tmp_path, JOB.format("", STARTS[start]))
    assert stop(tmp_path).stdout == "thread cleaned up\nmain cleaned up\n"
    assert contents(tmp_path) == {"model": OLD}


def test_a_crash_of_the_clean_up_in_a_pool_is_passed_on(tmp_path):
    write_job(tmp_path, JOB.format("1 / 0", STARTS["pool"]))
    assert "ZeroDivisionError" in stop(tmp_path, status=1).stderr


@pytest.mark.slow
def test_exit_handlers_run_although_the_main_thread_is_stuck(tmp_path):
    start = (
        "import ctypes; atexit.register(print, 'at exit'); threading.Thread(target=fit).start();"
        " ctypes.CDLL(None).system(b'sleep 500')"
    )
    write_job(tmp_path, JOB.format("", start))
    assert stop(tmp_path).stdout == "thread cleaned up\nat exit\n"
