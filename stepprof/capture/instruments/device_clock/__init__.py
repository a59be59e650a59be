"""Records events on the device, which tell when it worked."""
