"""Runs a scenario under `stepprof run`."""

from tests import support

LOCAL_ONLY = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}


def launch(scenario, python, folder):
    """Records into `folder/runs`. `python` is the list of words that starts the interpreter."""
    arguments = [
        support.ROOT / word if word.endswith(".py") else word
        for word in scenario.arguments.format(port=support.free_port()).split()
    ]
    variables = dict(pair.split("=") for pair in scenario.variables.split())
    command = ["run", "-o", "runs", *scenario.options.split(), "--", *python, *arguments]
    result = support.stepprof(*command, cwd=folder, env={**LOCAL_ONLY, **variables})
    assert result.returncode == 0, result.stderr
    assert "stepprof:" not in result.stderr, result.stderr
    return result
