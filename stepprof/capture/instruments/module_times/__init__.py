"""Times each module's forward and backward passes in a few steps."""
