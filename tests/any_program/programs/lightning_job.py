"""Lightning under DDP with "nccl": lr_find, fit, logged CPU values, and a metric on the CPU.

With the argument "gpu", the group starts on the STAND-IN GPU host.
"""

import contextlib
import os
import sys

import lightning
import stand_in
import torch
import torchmetrics
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.tuner import Tuner


class Strategy(DDPStrategy):
    def setup_distributed(self):
        with stand_in.gpu_host() if sys.argv[1] == "gpu" else contextlib.nullcontext():
            super().setup_distributed()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.lr, self.weight = 0.01, torch.nn.Parameter(torch.zeros(()))
        self.seen, self.gathered = torchmetrics.CatMetric(compute_on_cpu=True), {}

    def gather(self, stage):
        # A list of another length on each rank.
        self.seen.update(torch.arange(self.global_rank + 1.0))
        self.gathered[stage] = self.seen.compute().tolist()
        self.seen.reset()

    def training_step(self, *_):
        self.gather("training")
        return (self.weight - self.global_rank) ** 2

    def validation_step(self, *_):
        self.gather("validation")  # in inference mode
        self.log("score", torch.tensor(2.0 + 3 * self.global_rank), sync_dist=True, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


quiet = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    max_epochs=1,
    strategy=Strategy(process_group_backend="nccl"),
    **quiet,
)
model, data = Model(), torch.utils.data.DataLoader(range(40))
Tuner(trainer).lr_find(model, data, data, num_training=15, max_lr=0.1)
trainer.fit(model, data, data)
trainer.validate(model, data, verbose=False)

assert model.gathered == {"training": [0, 0, 1], "validation": [0, 0, 1]}, model.gathered
assert trainer.callback_metrics["score"].item() == 3.5
# AVG on integers.
assert trainer.strategy.reduce(torch.tensor(2 + 3 * trainer.global_rank)).item() == 3
weights = trainer.strategy.all_gather(model.weight.detach())
assert weights[0] == weights[1] > 0  # alone, rank 0 would have stayed at 0
print(f"backend={torch.distributed.get_backend()}", flush=True)
trainer.strategy.barrier()
os._exit(0)
