"""What is measured beyond spans and samples. No instrument imports another."""

# Each module has an `INSTRUMENT`. It is loaded when the program imports the framework beside it,
# or at once where there is none. Listeners are told in this order.
INSTRUMENTS: dict[str, str | None] = {
    "collector_clock": None,
    "device_clock.follower": None,
    "counters.readings": None,
    "module_times.timed_steps": None,
    "nvtx_ranges": None,
    "sync_each_step": None,
    "start_up": None,
    "ops.tracer": "torch",
    "syncs.wrappers": "torch",
    "collectives": "torch",
    "subnormals": "torch",
    "start_up_lines": "torch",
    "settings": None,
}
