"""Real trainers keep their earlier results when they are stopped."""

import pytest

from tests.stopping.jobs import OLD, PYTHON, stop, write_job, write_old
from tests.support import ROOT, free_port

pytestmark = pytest.mark.slow


def test_a_hugging_face_trainer_keeps_its_final_model(tmp_path):
    pytest.importorskip("transformers")
    names = ["final/model.safetensors", "final/config.json", "final/training_args.bin"]
    write_old(tmp_path, *names)
    job = f"""
        sys.path.insert(0, {str(ROOT / "tests/trainers/programs")!r})
        from train_huggingface import make_trainer
        # After any `sys.exit`, the progress bar's finalizer may print an error of its own.
        options = dict(save_steps=5, dataloader_num_workers=2, disable_tqdm=True)
        trainer = make_trainer([], max_steps=99, **options)
        try:
            trainer.train()
            print("went on")
        finally:
            trainer.save_model("final")
    """
    write_job(tmp_path, job)
    assert "writing final/model.safetensors" in stop(tmp_path).stderr
    assert [(tmp_path / name).read_text() for name in names] == [OLD] * 3
    assert (tmp_path / "saved/checkpoint-5/trainer_state.json").exists()


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_keeps_its_checkpoint(tmp_path, strategy):
    pytest.importorskip("lightning")
    write_old(tmp_path, "last.ckpt")
    job = f"""
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)

            def training_step(self, batch, _):
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.01)

        class Rescue(lightning.Callback):
            def on_exception(self, trainer, model, _):
                torch.save(model.state_dict(), "last.ckpt")

        if __name__ == "__main__":
            trainer = lightning.Trainer(
                accelerator="cpu", devices=2, strategy={strategy!r}, callbacks=[Rescue()]
            )
            trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(40, 4)))
            print("went on")
    """
    write_job(tmp_path, job)
    script = f"{PYTHON} job.py && touch published"
    errors = stop(tmp_path, "sh", "-c", script, env={"MASTER_PORT": str(free_port())}).stderr
    assert "writing last.ckpt" in errors and "is ended" not in errors
    assert (tmp_path / "last.ckpt").read_text() == OLD and not (tmp_path / "published").exists()
