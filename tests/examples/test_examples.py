import sys

import pytest

from tests.support import ROOT, call, report_of


@pytest.mark.fresh
def test_wrap_loop(tmp_path):
    result = call([sys.executable, ROOT / "examples/wrap_loop.py"], cwd=tmp_path)
    assert "checkpoint 20.0 25" in result.stdout, result.stderr
    assert "augment" in result.stderr


@pytest.mark.cuda
def test_suspect_ops(tmp_path):
    result = call([sys.executable, ROOT / "examples/suspect_ops.py"], cwd=tmp_path)
    assert "Suspect ops" in result.stderr
    suspects = {op["op"]: op for op in report_of(tmp_path / "stepprof-runs")["suspects"]}
    assert (suspects["aten::rand"]["kind"], suspects["aten::rand"]["module"]) == (
        "cpu_op",
        "Renderer",
    )
    assert suspects["aten::index"]["kind"] == suspects["aten::item"]["kind"] == "host_sync"
    assert suspects["aten::cpu"]["kind"] == "device_copy"
