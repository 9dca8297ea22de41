"""RETURNN's main on the STAND-IN GPU host. The engine is told "cuda", and then keeps its tensors on the CPU."""

import os

import stand_in
from returnn.__main__ import main
from returnn.log import Log
from returnn.torch import engine
from torch.nn.parallel import DistributedDataParallel

if __name__ == "__main__":
    os.environ["PT_DEVICE"] = "cuda"
    engine._get_device_from_config = lambda config: "cuda"  # June 2023, before PT_DEVICE
    engine.Engine._device = property(
        lambda self: self.claimed, lambda self, device: setattr(self, "claimed", "cpu" if ":" in device else device)
    )
    construct = DistributedDataParallel.__init__
    DistributedDataParallel.__init__ = lambda *args, device_ids=None, **kwargs: construct(*args, **kwargs)
    Log.init_by_config = stand_in.gpu_host()(Log.init_by_config)  # where RETURNN starts the group
    main()
