"""What the comparisons with other tools share."""
