"""After the stop, the program's clean-up harms no file that was there before the run."""

import os
import textwrap

import pytest

from stepprof.capture.guard import inventory, old_files
from tests.stopping.jobs import OLD, PYTHON, contents, stop, write_job, write_old

# Each would destroy the file `name`.
HARMS = {
    "write": "open(name, 'w').close()",
    "update": "file = open(name, 'r+'); assert file.read() == OLD; file.write('x'); file.close()",
    "pathlib": "pathlib.Path(name).write_bytes(b'new')",
    "os_open": "os.close(os.open(name, os.O_WRONLY | os.O_TRUNC))",
    "synced": "file = open(name, 'wb'); os.fsync(file.fileno()); assert file.name == name",
    "truncate": "os.truncate(name, 0)",
    "remove": "os.remove(name)",
    "bound_early": "remove(name); io_open(name, 'w').close()",
    "unlink": "pathlib.Path(name).unlink()",
    "replace": "put('new.tmp'); os.replace('new.tmp', name)",
    "rotate": "os.rename(name, 'backup'); put(name); os.remove('backup')",
    "move": "shutil.move(name, 'moved')",
    "copy": "shutil.copy('job.py', name)",
    "link": "os.symlink(name, 'alias'); put('alias'); os.unlink('alias')",
    "relink": "os.remove(name); os.symlink('job.py', name)",
    "exclusive": "os.remove(name); open(name, 'x').close()",
    "dir_fd": "fd = os.open('.', 0); os.chdir('/'); os.unlink(name, dir_fd=fd); os.fchdir(fd)",
    "thread": "t = threading.Thread(target=put, args=[name]); t.start(); t.join()",
    "fork": "p = multiprocessing.get_context('fork').Process(target=put, args=[name]);"
    " p.start(); p.join()",
    "pool": "pool.submit(put, name).result()",
    "python": "subprocess.run([sys.executable, '-c', f'open({name!r}, \"w\")'], check=True)",
    "isolated": "subprocess.run([sys.executable, '-I', '-c', f'open({name!r}, \"w\")'])",
    "command": "subprocess.run(['cp', 'job.py', name], check=True)",
    "shell": "subprocess.run(f'cat > {name}', shell=True, input=bytes(1 << 20), check=True)",
    "system": "assert os.system(f'rm {name}') == 0",
    "spawn": "os.waitpid(os.posix_spawnp('rm', ['rm', name], os.environ), 0)",
}


def assert_held_back(tmp_path, job, names, new_file, stdout):
    write_job(tmp_path, job)
    result = stop(tmp_path, PYTHON, "job.py")
    os.remove(tmp_path / new_file)
    assert result.stdout == stdout
    assert contents(tmp_path) == dict.fromkeys(names, OLD)
    assert all(f"writing {name}\n" in result.stderr for name in names)


def test_every_way_to_harm_an_old_file_is_held_back_and_the_clean_up_goes_on(tmp_path):
    write_old(tmp_path, *HARMS)
    clean_up = "\n".join(f"    name = {name!r}; {code}" for name, code in HARMS.items())
    job = f"""
from os import remove
from io import open as io_open
OLD = {OLD!r}
pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
pool.submit(int).result()
try:
    train()
finally:
{clean_up}
    print("cleaned up")
"""
    write_job(tmp_path, job)
    result = stop(tmp_path)
    assert contents(tmp_path) == dict.fromkeys(HARMS, OLD)
    assert result.stdout == "cleaned up\n"
    lines = result.stderr.splitlines()
    assert "held back" in lines[0] and lines[1] == "  writing write"
    assert len(lines) == 12 and lines[-1].endswith("more")


def test_exit_handlers_and_finalizers_are_guarded(tmp_path):
    write_old(tmp_path, "at_exit", "removed", "finalized")
    job = """
        class Saver:
            def __del__(self, open=open, os=os):
                os.close(os.open("finalized", os.O_WRONLY | os.O_TRUNC))
                open("finalized", "w")
        saver = Saver()
        atexit.register(put, "at_exit")
        atexit.register(os.remove, "removed")
        sys.unraisablehook = lambda _: None
        train()
    """
    write_job(tmp_path, job)
    errors = stop(tmp_path).stderr
    assert contents(tmp_path) == dict.fromkeys(["at_exit", "removed", "finalized"], OLD)
    assert "writing at_exit" in errors and "deleting removed" in errors


def test_a_folder_that_is_emptied_and_filled_again_stays_as_it_was(tmp_path):
    write_old(tmp_path, "ckpt/a", "ckpt/inner/b", "swapped/a")
    before = contents(tmp_path)
    job = """
        try:
            train()
        finally:
            shutil.rmtree("ckpt")
            os.makedirs("ckpt")
            put("ckpt/a"), put("ckpt/c")
            os.mkdir("next"), put("next/a")
            shutil.rmtree("swapped")
            os.rename("next", "swapped")
            print("cleaned up")
    """
    write_job(tmp_path, job)
    assert stop(tmp_path).stdout == "cleaned up\n"
    assert contents(tmp_path) == before and not (tmp_path / "next").exists()


def test_logs_and_the_run_s_own_files_are_not_held_back(tmp_path):
    write_old(tmp_path, "history.log")
    job = """
        import tempfile
        put("mine", "first"), put("dropped")
        with tempfile.TemporaryDirectory(dir=".") as folder, tempfile.NamedTemporaryFile(dir="."):
            put(folder + "/part")
            try:
                train()
            finally:
                print("!", end="", file=open("history.log", "a"))
                put("mine.tmp", "second"), os.replace("mine.tmp", "mine"), os.remove("dropped")
                subprocess.run([sys.executable, "-c", "open('made', 'w').write('new')"])
                open(os.devnull, "w").close()
    """
    write_job(tmp_path, job)
    assert stop(tmp_path).stderr == ""
    assert contents(tmp_path) == {"history.log": OLD + "!", "mine": "second", "made": "new"}


def test_an_old_file_that_the_run_has_rewritten_is_still_old(tmp_path):
    """One folder is beyond the launcher's inventory, and one file is replaced by a command."""
    here, far = tmp_path / "here", tmp_path / "far"
    write_old(tmp_path, "here/moved_onto", "far/in_place", "far/renamed_onto", "far/made_again")
    job = """
        names = ["moved_onto", "../far/in_place", "../far/renamed_onto", "../far/made_again"]
        os.system("echo -n run > tmp; mv tmp moved_onto")
        put(names[1], "run")
        put("tmp", "run"), os.replace("tmp", names[2])
        os.remove(names[3]), put(names[3], "run")
        put("../far/own", "run")
        try:
            train()
        finally:
            for name in [*names, "../far/own"]:
                put(name)
    """
    write_job(here, job)
    stop(here)
    assert contents(here) == {"moved_onto": "run"}
    kept = dict.fromkeys(["in_place", "renamed_onto", "made_again"], "run")
    assert contents(far) == {**kept, "own": "new"}


def test_without_birth_times_only_what_is_known_to_be_new_may_go(tmp_path, monkeypatch):
    monkeypatch.setattr(old_files, "birth_time", lambda _: None)
    write_old(tmp_path, "listed/old", "shared/mark")
    inventory.take(str(tmp_path / "shared"), [str(tmp_path / "listed")], [])
    names = ["listed/old", "listed/new", "listed/folder/new", "elsewhere/new"]
    write_old(tmp_path, *names[1:])
    old = old_files.OldFiles(0.0, str(tmp_path / "shared"), [])
    verdicts = [old_files.locate(tmp_path / name) in old for name in names]
    assert verdicts == [True, False, False, True]


@pytest.mark.parametrize(
    "clean_up",
    [
        "import io; io.FileIO('model', 'w')",
        "os.rename('model', 'backup'); os.stat('backup')",
        "int(subprocess.check_output(['wc', '-c', 'model']))",
    ],
)
def test_a_crash_that_follows_from_the_guard_is_no_failure(tmp_path, clean_up):
    write_old(tmp_path, "model")
    write_job(tmp_path, f"try:\n    train()\nfinally:\n    {clean_up}")
    errors = stop(tmp_path).stderr
    assert "model" in errors and "ended early" in errors
    assert contents(tmp_path) == {"model": OLD}


def test_the_guard_works_beside_the_program_s_own_standard_names(tmp_path):
    write_old(tmp_path, "model")
    for name in ("shutil", "tempfile", "ast", "ctypes", "opcode"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    job = """
        import stepprof, shutil, tempfile
        try:
            with stepprof.profile(quiet=True) as prof:
                for _ in prof.steps(range(99)):
                    pass
        finally:
            open("model", "w").close()
            import ast, ctypes
            print(shutil.MINE, tempfile.MINE, ast.MINE, ctypes.MINE)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(job))
    assert stop(tmp_path).stdout == "True True True True\n"
    assert contents(tmp_path) == {"model": OLD}


def test_libraries_that_write_natively_are_held_back(tmp_path):
    for library in ("safetensors", "h5py"):
        pytest.importorskip(library)
    names = ["save", "säve", "jit", "safetensors", "hdf5", "numpy.npy"]
    write_old(tmp_path, *names)
    job = """
        import numpy, torch, warnings
        from safetensors.torch import save_file
        warnings.simplefilter("ignore")
        model = torch.nn.Linear(2, 2)
        try:
            train()
        finally:
            import h5py
            for name in ("save", pathlib.Path("säve"), "new.pt"):
                torch.save(model.state_dict(), name)
            torch.jit.save(torch.jit.trace(model, torch.ones(2)), "jit")
            save_file(model.state_dict(), "safetensors")
            numpy.save("numpy.npy", numpy.ones(3))
            with h5py.File("hdf5", "w") as file:
                file["weights"] = numpy.ones(3)
            print(*torch.load("new.pt"))
    """
    assert_held_back(tmp_path, job, names, new_file="new.pt", stdout="weight bias\n")


def test_images_and_tables_that_are_written_natively_are_held_back(tmp_path):
    for library in ("cv2", "pyarrow"):
        pytest.importorskip(library)
    names = ["sample.png", "a.parquet", "a.feather"]
    write_old(tmp_path, *names)
    job = """
        import numpy, pyarrow, pyarrow.parquet
        from cv2 import imwrite
        table = pyarrow.table({"loss": [1.0]})
        try:
            train()
        finally:
            import pyarrow.feather
            print(imwrite("sample.png", numpy.zeros((2, 2), "uint8")))
            pyarrow.feather.write_feather(table, dest="a.feather")
            for name in ("a.parquet", "new.parquet"):
                pyarrow.parquet.write_table(table, name)
            print(pyarrow.parquet.read_table("new.parquet") == table)
    """
    assert_held_back(tmp_path, job, names, new_file="new.parquet", stdout="True\nTrue\n")


def test_a_library_that_keeps_open_in_a_table_goes_on_cleaning_up(tmp_path):
    write_old(tmp_path, "losses.txt")
    job = """
        import numpy
        numpy.savetxt(os.devnull, [1])
        try:
            train()
        finally:
            numpy.savetxt("losses.txt", [1, 2])
            put("after")
    """
    write_job(tmp_path, job)
    assert "writing losses.txt" in stop(tmp_path).stderr
    assert contents(tmp_path) == {"losses.txt": OLD, "after": "new"}
