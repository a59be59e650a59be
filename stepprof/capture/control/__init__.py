"""What steers a recording from outside the program: `run --steps` and `attach`."""
