"""The Hugging Face Trainer with tiny models, on the suite's GPU or on the CPU."""

import torch
import transformers
from frameworks import ROWS, WORDS, ByHand, on_gpu, optimizer_for, the_gpu
from harness import REAL_GPU


def gpt2():
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    rest = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **rest))


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=WORDS, num_labels=3, **sizes))


def texts(seed, classify):
    """Their lengths differ, so a mean of batch means is not the mean of the tokens."""
    tokens = torch.randint(5, (ROWS, 8), generator=torch.Generator().manual_seed(seed))
    labels = tokens.masked_fill(torch.arange(8) > 1 + torch.arange(ROWS)[:, None] % 7, -100)
    return [{"input_ids": x, "labels": x[0] % 3 if classify else y} for x, y in zip(tokens, labels, strict=True)]


def place_logits(_model, _inputs, outputs):
    if outputs.loss is not None:
        outputs.logits = on_gpu(outputs.logits)


class Trainer(transformers.Trainer):
    def __init__(self, model, callback, lr=0.01, bad_step=None, use_gpu=True, compute_metrics=None, **options):
        self.stand_in, self.bad_step, self.by_hand = use_gpu and not REAL_GPU, bad_step, ByHand()
        self.classify, self.evaluating = not model.can_generate(), "valid"
        defaults = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 4}
        defaults |= {"eval_strategy": "epoch", "logging_strategy": "epoch", "save_strategy": "no", "report_to": []}
        defaults |= {"use_cpu": not (REAL_GPU and use_gpu), "disable_tqdm": True, "dataloader_pin_memory": False}
        arguments = transformers.TrainingArguments("out", **defaults | options)
        arguments._n_gpu = min(arguments.n_gpu, 1)
        optimizers = optimizer_for(model.to(arguments.device), lr)
        if self.stand_in:
            the_gpu().adopt(model, optimizers[0])
            model.register_forward_hook(place_logits)
        data = {"train_dataset": texts(1, self.classify), "eval_dataset": texts(2, self.classify)}
        callbacks = [callback] if callback else []
        super().__init__(
            model, arguments, **data, optimizers=optimizers, callbacks=callbacks, compute_metrics=compute_metrics
        )

    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def compute_loss(self, model, inputs, return_outputs=False, **rest):
        if self.stand_in:
            inputs = {name: on_gpu(tensor) for name, tensor in inputs.items()}
        step, labels = self.state.global_step + 1, inputs["labels"]
        if model.training and step == self.bad_step and self.accelerator.sync_gradients:
            inputs["input_ids"][1, 3] = WORDS
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **rest)
        keys = [("train", "step", step), ("train", "epoch", (step + 2) // 3)]
        keys = keys if model.training else [(self.evaluating, "epoch", (step - 1) // 3)]
        shifted = (outputs.logits, labels) if self.classify else (outputs.logits[:, :-1], labels[:, 1:])
        self.by_hand.add(keys, *shifted)
        return (loss, outputs) if return_outputs else loss
