"""Hands out the few steps that are looked at closely, and holds what their inspectors share."""
