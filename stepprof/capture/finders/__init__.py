"""Ways to tell where a step starts, from the calls that a loop makes."""
