"""What the device ran, from a trace: anyone's, or the one that `run --kernels` keeps."""
