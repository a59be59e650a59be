"""What a program did before its first step."""

import stepprof
from tests.support import stepprof as command
from tests.support import write_script

PROGRAM = """
    import time, torch
    time.sleep(1.5)
    model = torch.nn.Linear(4, 1)
    for _ in range(20):
        model(torch.ones(4)).sum().backward()
"""


def test_the_start_up_is_timed_and_its_lines_are_sampled(tmp_path):
    result = command("run", "-q", "-o", "runs", write_script(tmp_path, PROGRAM), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    wall = stepprof.analyze(tmp_path / "runs").wall
    (sleep,) = [each for each in wall.start_up_lines if each.site.source == "time.sleep(1.5)"]
    assert 0 < sleep.seconds <= wall.start_up_s and wall.start_up_s > 1.5
