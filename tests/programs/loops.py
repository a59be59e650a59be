"""Loops of many shapes. Each makes 30 steps and stalls in steps 4, 10, 16, 22 and 28."""

import sys
import time

import torch
from small import make, train
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 30
model, optimizer = make()
other, other_optimizer = make()
batch = torch.ones(4, 16)


def stall(step):
    time.sleep(0.01)
    if step % 6 == 4:
        time.sleep(0.2)  # <stall>


class Stalling(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = other

    def forward(self, step, inputs=None):
        stall(step)
        return self.inner(batch).mean()


def loader_of(batches):
    return DataLoader(TensorDataset(torch.ones(batches * 2, 16)), batch_size=2)


def ordinary():
    model(batch)  # a check of shapes, before the loop
    for epoch in range(3):
        for index, (inputs,) in enumerate(loader_of(10)):
            train(model, optimizer, inputs)
            stall(epoch * 10 + index)
    time.sleep(0.5)


def stall_at_top():
    for step in range(STEPS):
        stall(step)
        train(model, optimizer)


def accumulation():
    for index, (inputs,) in enumerate(loader_of(STEPS * 4)):
        model(inputs).mean().backward()
        if index % 4 == 3:
            optimizer.step()
            stall(index // 4)


def inner_accumulation():
    for step in range(STEPS):
        for _ in range(3):
            model(batch).mean().backward()
        optimizer.step()
        stall(step)


def gan():
    for step in range(STEPS):
        with torch.no_grad():
            fake = other(batch).expand(4, 16)
        model(fake).mean().backward()
        optimizer.step()
        model(other(batch).expand(4, 16)).mean().backward()
        other_optimizer.step()
        stall(step)


def gan_with_critic_loop():
    for step in range(STEPS):
        for _ in range(3):
            model(batch).mean().backward()
            optimizer.step()
        other(batch).mean().backward()
        other_optimizer.step()
        stall(step)


def delayed_actor_loop():
    for step in range(STEPS):
        model(batch).mean().backward()
        optimizer.step()
        for _ in range(0 if step % 2 else 2):
            other(batch).mean().backward()
            other_optimizer.step()
        stall(step)


def occasional_second_update():
    """The pass after the first update is neither evaluation nor a larger input."""
    slow = Stalling()
    for step in range(STEPS):
        train(model, optimizer)
        if step % 6 == 4:
            slow(step, torch.ones(999, 16)).backward()
            other_optimizer.step()


def two_stages():
    for step in range(12):
        train(model, optimizer)
        stall(step)
    for step in range(12, STEPS):
        (other(batch).mean().backward(), other_optimizer.step(), stall(step))


def pseudo_labels():
    """The trained model runs in eval mode in every step, which is no evaluation."""
    student = Stalling()
    for step in range(STEPS):
        with torch.no_grad():
            student.eval()(step)
        student.train()(0).backward()
        other_optimizer.step()


def optimizers_in_a_list():
    for step in range(STEPS):
        (model(batch) + other(batch)).mean().backward()
        for each in (optimizer, other_optimizer):
            each.step()
        stall(step)


def ensemble():
    for step in range(STEPS):
        for member, its_optimizer in ((model, optimizer), (other, other_optimizer)):
            member(batch).mean().backward()
            its_optimizer.step()
        stall(step)


def closure():
    lbfgs = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def loss():
        lbfgs.zero_grad()
        value = model(torch.randn(4, 16)).square().mean()
        value.backward()
        return value

    for step in range(STEPS):
        lbfgs.step(loss)
        stall(step)


def scaler_skips():
    scaler = torch.amp.GradScaler("cpu")
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = model(batch).mean() * (float("inf") if step % 4 == 0 else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        stall(step)


def validation():
    def validate():
        model.eval()
        with torch.no_grad():
            for (inputs,) in loader_of(3):
                model(inputs)
        model.train()

    validate()
    for step, (inputs,) in enumerate(loader_of(STEPS)):
        train(model, optimizer, inputs)
        if step % 7 == 0:
            validate()
        stall(step)
    validate()


def no_module():
    weights = torch.ones(16, requires_grad=True)
    adam = torch.optim.Adam([weights])
    for step in range(STEPS):
        (batch @ weights).sum().backward()
        adam.step()
        stall(step)


def manual_updates():
    for step in range(STEPS):
        model(batch).mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        stall(step)


@torch.inference_mode()
def forward_only():
    model(batch)
    for step in range(STEPS):
        model(batch)
        stall(step)


def forward_only_with_loader():
    for epoch in range(3):
        for index, (inputs,) in enumerate(loader_of(10)):
            with torch.inference_mode():
                model(inputs)
            stall(epoch * 10 + index)


def layers_in_a_list():
    layers = [nn.Linear(16, 16) for _ in range(20)]
    for step in range(STEPS):
        hidden = batch
        for layer in layers:
            hidden = layer(hidden)
        stall(step)


def sampling():
    text_encoder, unet = nn.Linear(16, 16), nn.Linear(16, 16)
    image = text_encoder(batch).detach()
    for step in range(STEPS):
        with torch.no_grad():
            image = unet(image)
        for _ in range(4):
            cutout = image.detach().requires_grad_()
            torch.autograd.grad((model(cutout) + other(cutout)).sum(), cutout)
        stall(step)


def compiled_model():
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    for step in range(STEPS):
        train(compiled, optimizer)
        stall(step)


def compiled_late():
    """The compiler traces backward with anomaly detection on."""
    compiled = torch.compile(lambda inputs: inputs.sin().sum(), backend="aot_eager")
    for step in range(STEPS):
        train(model, optimizer)
        if step == 3:
            compiled(model(batch)).backward()


def compiled_step():
    @torch.compile(backend="eager")
    def update():
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()

    for step in range(STEPS):
        update()
        stall(step)


def compiled_function():
    sample = torch.compile(lambda inputs: model(inputs).sin(), backend="eager")
    for step in range(STEPS):
        sample(batch)
        stall(step)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
