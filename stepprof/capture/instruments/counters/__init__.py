"""Reads the counters of the system and of the device's allocator now and then."""
