"""`train_huggingface.py MODE`: a tiny GPT-2 with slow data, evaluation, saves and logging."""

import json
import pickle
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

STALL_S = 0.25


class Tokens(torch.utils.data.Dataset):
    def __init__(self, length, delay_s=0.0):
        self.length, self.delay_s = length, delay_s

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.delay_s)
        tokens = (torch.arange(8) + index) % 32
        return {"input_ids": tokens, "labels": tokens}


class SlowLog(TrainerCallback):
    def on_log(self, args, state, control, logs=None, **kwargs):
        time.sleep(STALL_S * ("loss" in logs))  # <logging>


def make_trainer(callbacks, **options):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    arguments = TrainingArguments(
        "saved",
        use_cpu=True,
        report_to=[],
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        **options,
    )
    data = {"train_dataset": Tokens(100), "eval_dataset": Tokens(16, STALL_S / 16)}
    return Trainer(model, arguments, callbacks=callbacks, **data)


def with_everything():
    rhythms = {"save_steps": 10, "eval_steps": 13, "logging_steps": 17}
    trainer = make_trainer(
        [SlowLog()], max_steps=70, eval_strategy="steps", eval_on_start=True, **rhythms
    )
    # Pickling the ballast keeps each save inside the Trainer's own code for a while.
    trainer.create_optimizer_and_scheduler(70)
    trainer.optimizer.param_groups[0]["ballast"] = [[n] for n in range(300_000)]
    trainer.train()  # <train>
    trainer.evaluate()


def with_callback():
    from stepprof.huggingface import StepprofCallback

    callback = pickle.loads(pickle.dumps(StepprofCallback(out="runs")))
    plain, watched = make_trainer([], max_steps=20), make_trainer([callback], max_steps=20)
    plain.train()
    torch.manual_seed(plain.args.seed)  # as making the trainer had done
    watched.train()
    pairs = zip(plain.model.parameters(), watched.model.parameters(), strict=True)
    results = {"same": all(torch.equal(*pair) for pair in pairs), "first": callback.path}
    results["copy"] = pickle.loads(pickle.dumps(callback)).path
    make_trainer([callback], max_steps=32).train(resume_from_checkpoint="saved/checkpoint-20")
    results["resumed"] = callback.path
    print(json.dumps(results))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
