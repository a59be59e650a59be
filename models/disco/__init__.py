"""Disco diffusion: DDIM sampling, guided by image encoders that look at cutouts."""
