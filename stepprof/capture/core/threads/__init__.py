"""stepprof's own threads, and what keeps the program's finalizers off them."""
