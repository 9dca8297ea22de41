"""Lightning with the backend that it takes for any GPU."""

import lightning
import torch


class Scalar(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, *_):
        return -self.weight * (1 + 2 * self.global_rank)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


strategy, model = lightning.pytorch.strategies.DDPStrategy(process_group_backend="nccl"), Scalar()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy=strategy, max_steps=1, barebones=True
)
trainer.fit(model, torch.utils.data.DataLoader([0, 1]))
print("WEIGHT", model.weight.item())
