"""Samples the stacks of the training thread and of the loader's workers."""
