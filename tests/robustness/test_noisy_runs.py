"""What real trainers do on a busy machine, on a fake clock."""

import stepprof
from tests.recording.writing import FakeRun

# Fine-tuning, slowed down by other work half-way.
NOISY_S = [0.65, 0.18, 0.37, 0.2, 0.16, 0.27, 0.27, 0.2, 0.26, 0.44, 0.41, 0.4, 0.39, 0.5, 0.46]
NOISY_S += [0.38, 0.6, 0.42, 2.89, 2.33, 1.81, 1.03, 1.47, 1.6, 1.54, 1.15, 1.68, 2.03, 1.58]
NOISY_S += [1.45, 1.8, 1.31, 1.57, 2.46, 2.57, 1.9]


def test_evaluation_and_saves_keep_their_periods_in_a_noisy_run(tmp_path):
    run = FakeRun(tmp_path)
    work, evaluate = (run.stack(("train.py", line, "main")) for line in (10, 20))
    save = run.stack(("train.py", 30, "main"), ("/site-packages/torch/serialization.py", 9, "save"))
    for step, seconds in enumerate(NOISY_S, 1):
        evaluating = 8 * seconds * (step % 9 == 0)
        stalls = [(evaluate, evaluating)] * (step % 9 == 0) + [(save, 4 * seconds)] * (
            step % 12 == 0
        )
        run.step((work, seconds), *stalls, evaluations=[evaluate])
    found = {f.cause: (f.pattern, f.period) for f in stepprof.analyze(run.finish()).findings}
    assert (found["evaluation"], found["checkpoint"]) == (("periodic", 9), ("periodic", 12))


def test_page_faults_after_workers_are_forked_are_not_an_allocation(tmp_path):
    run = FakeRun(tmp_path)
    work, fetch = (run.stack(("train.py", line, "main")) for line in (10, 9))
    cpu = kernel = faults = 0.0
    for step in range(201):
        run.writer.row("host", run.now, cpu, cpu, kernel, faults, 0, 1e9, 0, 0, 0)
        forks = step % 20 == 10
        cpu, kernel, faults = cpu + 0.03 + 0.1 * forks, kernel + 0.07 * forks, faults + 6000 * forks
        run.step(
            *[(fetch, 0.15)] * forks,
            (work, 0.03 + 0.1 * forks),
            data=0.15 * forks,
            starts_loader=forks,
        )
    causes = [finding.cause for finding in stepprof.analyze(run.finish()).findings]
    assert causes[0] == "worker_start" and "allocator" not in causes


def test_a_stall_is_not_counted_again_in_the_jitter_that_shares_its_beat(tmp_path):
    run = FakeRun(tmp_path)
    work, stall = (run.stack(("train.py", line, "main")) for line in (10, 20))
    for step in range(30):
        jitter = [(0, 0.004)] * (step in (1, 2, 8, 12, 14, 20, 24, 26))  # with no stack
        run.step((work, 0.012), *jitter, *[(stall, 0.2)] * (step % 6 == 4))
    findings = stepprof.analyze(run.finish()).findings
    assert [each.period for each in findings if (each.lost_s or 0) > 0.5] == [6]
