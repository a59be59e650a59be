"""The only code that reads and writes the interpreter's own record of the GIL."""
