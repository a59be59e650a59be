"""Hears the edges of PyTorch's calls. It is imported only after the program has imported torch."""
