"""A real fine-tune, from the model hub: evaluated by steps, killed, and resumed."""

import math
import os
import signal
from pathlib import Path

import pytest
import stepwatch

pytestmark = [
    pytest.mark.skipif("STEPWATCH_TEST_MODELS" not in os.environ, reason="it downloads 350 MB"),
    pytest.mark.timeout(1200),
]


def fine_tune(killed_at, checkpoint):
    import os
    import signal
    from pydoc_data.topics import topics

    import torch
    import transformers
    from stepwatch.transformers import Callback

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    texts = [" ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n")]
    rows = [tokenizer(text, truncation=True, max_length=40) for text in texts if len(text) > 80][:46]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    torch.save([collate([row])["input_ids"] for row in rows[32:]], "valid.pt")

    class Kill(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **unused):
            if state.global_step == killed_at:
                callback.run.flush()
                os.kill(os.getpid(), signal.SIGKILL)

    arguments = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        num_train_epochs=3,
        learning_rate=3e-4,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_on_start=checkpoint is None,
        eval_strategy="steps",
        eval_steps=3,
        save_steps=3,
    )
    callback = Callback("r", metrics=["accuracy", "perplexity"], keep={"metric": "loss"})
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    trainer = transformers.Trainer(model, arguments, collate, rows[:32], rows[32:], callbacks=[callback, Kill()])

    def note_token_losses(module, arguments, inputs, outputs):
        """The Trainer's own figure divides by a count that includes each row's first token, which is never scored."""
        if module.training:
            logits, labels = outputs.logits.detach()[:, :-1], inputs["labels"][:, 1:]
            losses = torch.nn.functional.cross_entropy(logits[labels != -100], labels[labels != -100], reduction="none")
            with open("tokens.txt", "a") as file:
                print(
                    trainer.state.global_step + 1, checkpoint is not None, losses.sum().item(), len(losses), file=file
                )

    model.register_forward_hook(note_token_losses, with_kwargs=True)
    trainer.train(resume_from_checkpoint=checkpoint)
    torch.save(callback.values["valid"].best_step, "best.pt")


def train_loss(steps):
    """Over the tokens of those steps, on the line that the resume from step 6 leaves."""
    batches = [line.split() for line in Path("tokens.txt").read_text().splitlines()]
    kept = [one for one in batches if int(one[0]) in steps and (int(one[0]) > 6) == (one[1] == "True")]
    return sum(float(one[2]) for one in kept) / sum(int(one[3]) for one in kept)


def scored(source, rows):
    """One row at a time, without padding, in double precision."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(source).eval()
    with torch.no_grad():
        logits = torch.cat([model(row).logits[0, :-1].double() for row in rows])
    target = torch.cat([row[0, 1:] for row in rows])
    loss = torch.nn.functional.cross_entropy(logits, target).item()
    return {"loss": loss, "perplexity": math.exp(loss), "accuracy": (logits.argmax(1) == target).double().mean().item()}


def test_the_stored_values_are_those_of_the_checkpoints(work):
    import torch

    assert work.start(*work.script(fine_tune, 8, None), stdout=None, stderr=None).wait() == -signal.SIGKILL
    assert work.start(*work.script(fine_tune, None, "out/checkpoint-6"), stdout=None, stderr=None).wait() == 0
    stored, rows = stepwatch.read("runs/r"), torch.load("valid.pt")
    best_step = torch.load("best.pt")

    sources = {0: "distilbert/distilgpt2"} | {step: f"out/checkpoint-{step}" for step in (3, 6, 9, 12)}
    wanted = {step: scored(source, rows) for step, source in sources.items()}
    for name in ("loss", "perplexity", "accuracy"):
        points = list(stored.points("valid", name, "epoch"))
        assert [(point["step"], point["epoch"]) for point in points] == [(0, 0), (3, 1), (6, 2), (9, 3), (12, 3)]
        assert [point["value"] for point in points] == pytest.approx([one[name] for one in wanted.values()], rel=1e-5)
        assert not any("incomplete" in point for point in points)

    best = min(wanted, key=lambda step: wanted[step]["loss"])
    assert stored.summary()["valid/loss"]["best"]["step"] == best_step == best
    assert Path(f"out/checkpoint-{best}").is_dir()
    assert stored.steps("train/loss") == pytest.approx({step: train_loss([step]) for step in range(1, 13)}, rel=1e-5)
    epochs = stored.epochs("train/loss")
    assert epochs == pytest.approx({1: train_loss(range(1, 5)), 3: train_loss(range(9, 13))}, rel=1e-5)
    assert (list(epochs.incomplete), stored.report["status"]) == ([2], "finished")
    print(work.stepwatch("summary", "runs/r").stdout, wanted)
