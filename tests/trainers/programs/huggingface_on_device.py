"""Three epochs of 20 steps on a device, with loader workers, evaluation and saves."""

from train_huggingface import Tokens
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 32, "n_layer": 2, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
arguments = TrainingArguments(
    "saved",
    num_train_epochs=3,
    per_device_train_batch_size=4,
    dataloader_num_workers=2,
    eval_strategy="steps",
    eval_steps=13,
    save_steps=11,
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=Tokens(80), eval_dataset=Tokens(32, 0.04))
# Pickling the ballast keeps each save inside the Trainer's own code for a while.
trainer.create_optimizer_and_scheduler(60)
trainer.optimizer.param_groups[0]["ballast"] = [[n] for n in range(300_000)]
trainer.train()
