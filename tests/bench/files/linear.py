import os


def linear(fw, batch_size, device, width=8, height=4):
    rank, ranks = int(os.getenv("LOCAL_RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    if batch_size == 3 and rank == 0 and fw.__name__ == "oneflow":
        raise MemoryError("planted")
    model = fw.nn.Linear(width, height).to(device)
    x = fw.ones(batch_size, width, device=device) * rank

    def step(model):
        model.zero_grad()
        model(x).sum().backward()
        # Each rank's own gradient is its number; only a real all-reduce gives their mean.
        gradient = next(model.parameters()).grad.mean().item() / batch_size
        assert gradient == (ranks - 1) / 2, gradient

    return model, step
