"""Traces PyTorch's ops in a few steps."""
