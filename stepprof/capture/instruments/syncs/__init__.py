"""Times the calls that make the host wait for a device. Only a run on one gets the wrappers."""
