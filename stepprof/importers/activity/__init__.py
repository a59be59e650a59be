"""From host ranges, runtime calls and device events to a `Timeline`, whoever traced them."""
