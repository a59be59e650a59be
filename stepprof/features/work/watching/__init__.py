"""The side of this feature that runs in the training process. It keeps only names and shapes."""
