"""NeuS, disco diffusion and ResNet-50, each written once for PyTorch and OneFlow."""
