"""NeuS (Wang et al., 2021): a surface learned from images by volume rendering."""
