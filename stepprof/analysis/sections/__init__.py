"""The parts of a report beside its findings."""
