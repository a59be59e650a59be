"""One module for each cause, or for a few that are alike. `registry.py` lists them."""
