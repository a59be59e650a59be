"""Which change a slow loader is given, and which it must not be."""

import re

from tests.support import alarms, finding_for, line_of


def line(tag):
    return line_of("advised_loaders.py", tag)


def changes(report):
    return {each["change"] for each in report["findings"]}


def workers_in(finding):
    return int(re.search(r"num_workers=(\d+)", finding["fix"]).group(1))


def test_a_loader_without_workers_is_told_how_many_it_needs(run_of):
    finding = finding_for(run_of("advice/no_workers"), "data_wait")
    assert finding["change"] == "workers"
    assert 2 <= workers_in(finding) <= 4  # A batch takes 30 ms, and a step 10.


def test_the_shutdown_after_the_last_step_is_no_stall(run_of):
    report = run_of("advice/one_pass_with_a_slow_end")
    assert report["steps"]["count"] == 50
    assert "worker_start" not in {each["cause"] for each in report["findings"]}
    assert "persistent_workers" not in changes(report)


def test_a_table_in_memory_is_indexed_by_whole_batches(run_of):
    report = run_of("advice/row_by_row")
    first = alarms(report)[0]
    assert (first["cause"], first["change"]) == ("data_wait", "whole_batches")
    assert "BatchSampler(RandomSampler(data), 4096" in first["fix"]
    assert not changes(report) & {"workers", "gc_freeze", "gc_threshold"}
