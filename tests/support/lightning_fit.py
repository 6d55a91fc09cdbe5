"""A small Lightning classifier on the suite's GPU, or on the CPU."""

import lightning
import torch
from frameworks import ROWS, WORDS, ByHand, on_gpu, optimizer_for, the_gpu
from harness import REAL_GPU
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def loader(seed):
    draw = torch.Generator().manual_seed(seed)
    tokens = torch.randint(WORDS, (ROWS,), generator=draw)
    labels = tokens % 3
    labels[::5] = -100
    return DataLoader(TensorDataset(tokens, labels), batch_size=4)


class Classifier(lightning.LightningModule):
    """Like many, it has no `forward` of its own."""

    def __init__(self, lr=0.01, bad_batch=None, use_gpu=True):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Embedding(WORDS, 8), nn.Tanh(), nn.Linear(8, 3))
        self.stand_in = use_gpu and not REAL_GPU
        self.by_hand = ByHand()

    def configure_optimizers(self):
        optimizer, scheduler = optimizer_for(self, self.hparams.lr)
        if self.stand_in:
            the_gpu().adopt(self, optimizer)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_after_batch_transfer(self, batch, _dataloader):
        return [on_gpu(part) for part in batch] if self.stand_in else batch

    def step(self, batch, *keys):
        logits = self.net(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.by_hand.add(keys, logits, batch[1])
        logits = on_gpu(logits) if self.stand_in else logits
        return {"loss": loss, "logits": logits, "target": batch[1], "note": "no number"}

    def training_step(self, batch, index):
        if (self.current_epoch + 1, index) == self.hparams.bad_batch:
            batch[1][2] = 3
        self.log("train_epoch_twice", 2.0 * self.current_epoch + 2, on_step=False, on_epoch=True)
        return self.step(batch, ("train", "step", self.global_step + 1), ("train", "epoch", self.current_epoch + 1))

    def validation_step(self, batch, _index):
        self.log("val_steps", float(self.global_step))
        self.log("val_accuracy", -1.0)
        return self.step(batch, *[("valid", "epoch", self.current_epoch + 1)] * (not self.trainer.sanity_checking))

    def test_step(self, batch, _index, dataloader_idx=0):
        return self.step(batch, (["test", "test/test-1"][dataloader_idx], "epoch", self.current_epoch))


def fit(model, ckpt_path=None, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    accelerator = "gpu" if REAL_GPU and model.hparams.use_gpu else "cpu"
    defaults = {"accelerator": accelerator, "devices": 1, "logger": False, "accumulate_grad_batches": 2}
    trainer = lightning.Trainer(**quiet | defaults | options)
    trainer.fit(model, loader(1), loader(2), ckpt_path=ckpt_path)
    return trainer
