"""For each change, the programs that should be given it, and that can then follow it."""

from typing import NamedTuple

PROGRAMS = "tests/programs"


class Case(NamedTuple):
    change: str
    command: str  # These are Python's arguments.
    # The command that makes the change. If it is None, `command` is given the advice's own words.
    fixed: str | None = None
    needs: str = "torch"  # The others are "cuda" and "oneflow".
    variable: str = ""  # It is set to 1, and the change is to unset it.

    @property
    def name(self) -> str:
        return f"{self.change}: {self.command.split()[-1]}"


def worded(file: str, needs: str = "torch", **programs: str) -> list[Case]:
    """The keywords are changes, and their values name the file's functions."""
    return [
        Case(change, f"{PROGRAMS}/{file}.py {name}", needs=needs)
        for change, names in programs.items()
        for name in names.split()
    ]


def with_fixed_form(program: str, needs: str = "torch", **names: str) -> list[Case]:
    return [
        Case(change, f"{program} {name}", f"{program} {name} fixed", needs)
        for change, name in names.items()
    ]


CASES = [
    *worded(
        "advised_loaders",
        workers="no_workers one_worker_and_validation slow_validation",
        persistent_workers="restarting_workers",
        keep_loader="new_loader_each_epoch",
        keep_iterator="new_iterator new_iterator_with_workers",
        whole_batches="row_by_row",
        longer_passes="slow_first_batch slow_first_batch_of_new_workers shuffle_pool",
        prefetch="some_slow_samples",
        smaller_handover="many_small_tensors",
        background_batches="batches_by_hand",
    ),
    *worded(
        "advised_host",
        no_anomaly_mode="anomaly_mode",
        no_gc_call="collector_called",
        gc_freeze="collector_on_a_large_heap",
        gc_threshold="collector_on_a_growing_heap",
        evaluate_less_often="evaluation",
        save_less_often="saving",
        wider_rollout="rollout",
        keep_less="kept_tensors",
        reuse_buffer="fresh_buffer",
        fewer_shapes="changing_number",
        cap_length="long_inputs",
        work_in_a_process="busy_thread",
        fewer_threads="too_many_threads",
        own_cores="busy_neighbours",
    ),
    *worded(
        "advised_trainers", workers="trainer_without_workers", log_less_often="lightning_logger"
    ),
    *worded("advised_ranks", collect_together="staggered"),
    *with_fixed_form(
        f"{PROGRAMS}/steady.py",
        cheaper_line="python_in_forward",
        stack_arrays="list_of_arrays",
        index_once="costly_backward",
        vectorize="pairwise_loss",
        fused_optimizer="unfused_optimizer",
        float32="doubles",
        flush_denormal="subnormals",
        less_padding="padded",
        cheaper_samples="worker_computes",
        one_thread_for_each_worker="worker_pools",
        log_less_often="self_log",
    ),
    *with_fixed_form(
        "tests/ranks/programs/exchanging.py gloo", no_sync="micro_batches", balance_ranks="uneven"
    ),
    Case("keep_graph", "tests/oneflow/programs/advised_graph.py remade", needs="oneflow"),
    *worded(
        "advised_cuda",
        "cuda",
        non_blocking_upload="upload",
        pin_memory="unpinned_loader",
        no_validate_args="checked_distribution",
        no_scaler="scaler_without_fusing",
        make_on_device="noise_on_the_cpu",
        foreach_optimizer="update_one_by_one",
        fewer_launches="small_model",
        lower_peak="memory_pressure",
    ),
    Case(
        "no_launch_blocking",
        f"{PROGRAMS}/advised_cuda.py blocking_launches",
        needs="cuda",
        variable="CUDA_LAUNCH_BLOCKING",
    ),
    *worded(
        "advised_trainers",
        "cuda",
        no_nan_filter="trainer_as_it_comes trainer_without_blocking_uploads",
    ),
    *with_fixed_form(f"{PROGRAMS}/steady.py", "cuda", foreach_ops="averages"),
    *with_fixed_form(
        f"{PROGRAMS}/on_cuda.py", "cuda", no_empty_cache="empty_cache", copy_less="download"
    ),
    *with_fixed_form(
        f"{PROGRAMS}/savings.py",
        "cuda",
        read_less_often="read_then_host_work",
        avoid_syncing_op="constant",
        fused_optimizer="scaler",
    ),
]
