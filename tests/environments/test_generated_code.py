"""Code that a compiler has generated is not the user's, wherever its cache is."""

import pytest

from stepprof.recording.frames import is_library_file

NAME = "cq5" + "abcdefg234567" * 3 + "hijklmnopq"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"/scratch/cache/q5/{NAME}.py", True),
        (f"q5/{NAME}.py", True),
        (f"D:\\cache\\q5\\{NAME}.py", True),
        (f"/home/me/ab/{NAME}.py", False),
        ("/home/me/on/config.py", False),
        ("/scratch/cache/train.py", False),
    ],
)
def test_a_generated_file_is_known_by_its_name(path, expected):
    assert is_library_file(path) == expected


def test_the_installed_inductor_names_its_files_that_way(tmp_path, monkeypatch):
    codecache = pytest.importorskip("torch._inductor.codecache")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    _, path = codecache.write("def call(args): pass", "py")
    assert path.startswith(str(tmp_path)) and is_library_file(path)
