"""Reads call stacks, and keeps them without keeping anything of the program's."""
