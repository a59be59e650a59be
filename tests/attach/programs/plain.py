"""`plain.py SHAPE`: has no framework, and waits or works until a file named `stop` exists.

It then does all that a debugger has breakpoints for, and prints what `job.py` prints. A signal
that reaches one of its handlers is listed as a change.
"""

import ctypes
import json
import mmap
import os
import select
import signal
import subprocess
import sys
import threading
import time

received = set()


def blocked():
    """The test opens the other end of the pipe named `gate`."""
    print("ready", flush=True)
    return ctypes.PyDLL(None).open(b"gate", os.O_RDONLY) < 0


def computing():
    """It stays in C and makes no system call, as a wait for a device does, until `gate` is 1."""

    with open("gate", "r+b") as file, mmap.mmap(file.fileno(), 4) as shared:
        lock, libc = ctypes.c_int.from_buffer(shared), ctypes.PyDLL("libpthread.so.0")
        print("ready", flush=True)
        failed = libc.pthread_spin_lock(ctypes.byref(lock))
        del lock
    return failed


def busy():
    """Its arguments and results pass through the functions that are redirected."""
    print("ready", flush=True)
    wrong, text = 0, "0123456789" * 20
    while not os.path.exists("stop"):
        wrong += "".join([text[:77], text[77:]]) != text or sum([0.25] * 400) != 100
        select.select([], [], [], 0.001)
    return wrong


def in_join():
    results = []
    thread = threading.Thread(target=lambda: results.append(busy()))
    thread.start()
    thread.join()
    return results[0]


def crowded():
    """Threads come and go, and others sleep."""

    def start_threads():
        while not os.path.exists("stop"):
            thread = threading.Thread(target=time.sleep, args=[0.005])
            thread.start()
            thread.join()

    for _ in range(8):
        threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
    threading.Thread(target=start_threads).start()
    return busy()


def load_fork_and_start_a_thread():
    import decimal  # noqa: F401

    thread = threading.Thread(target=subprocess.check_call, args=[["true"]])
    thread.start()
    thread.join()


for each in (signal.SIGINT, signal.SIGHUP, signal.SIGURG):
    signal.signal(each, lambda number, _: received.add(number))
wrong = int(globals()[sys.argv[1]]())
load_fork_and_start_a_thread()
print(json.dumps({"wrong": wrong, "same": True, "changed": sorted(received)}))
