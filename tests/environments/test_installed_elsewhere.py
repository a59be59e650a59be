"""A package is a library wherever it is installed, as with `pip install --target`."""

import pytest

from stepprof.analysis.run.labels import is_framework
from stepprof.recording.frames import Frame
from tests.support import environment, finding_for, report_of, stepprof, write_script

TRAINING = """
    import time, stepprof, helpers
    with stepprof.profile() as prof:
        for step in prof.steps(range(30)):
            time.sleep(0.01)
            if step % 6 == 5:
                helpers.upload()
"""


@pytest.mark.parametrize(
    ("distribution", "top_level"), [("Uploader-1.0", None), ("py_uploads-2.1", "other\nuploader\n")]
)
def test_the_caller_is_blamed_and_the_user_s_files_beside_it_stay_theirs(
    tmp_path, distribution, top_level
):
    target = tmp_path / "target"
    for folder in ("uploader", f"{distribution}.dist-info"):
        (target / folder).mkdir(parents=True)
    if top_level:
        (target / f"{distribution}.dist-info" / "top_level.txt").write_text(top_level)
    write_script(target / "uploader", "import time\ndef send(): time.sleep(0.2)", "__init__.py")
    write_script(target, "import uploader\ndef upload(): uploader.send()", "helpers.py")
    paths = {"PYTHONPATH": f"{target}:{environment()['PYTHONPATH']}"}
    stepprof("run", "-o", "out", write_script(tmp_path, TRAINING), cwd=tmp_path, env=paths)
    finding = finding_for(report_of(tmp_path / "out"), "user_code")
    assert (finding["site"]["function"], finding["library_site"]["function"]) == ("upload", "send")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/opt/deps/torch/nn/functional.py", True),
        ("/envs/torch/lib/python3.11/site-packages/torch/nn/functional.py", True),
        ("/envs/torch/lib/python3.11/site-packages/pandas/core/frame.py", False),
        ("/envs/torch/lib/python3.11/copy.py", False),
        ("/opt/deps/keras/src/backend/torch/trainer.py", False),
    ],
)
def test_the_framework_is_known_in_any_folder(path, expected):
    assert is_framework(Frame(path, 1, "call", user=False)) == expected
