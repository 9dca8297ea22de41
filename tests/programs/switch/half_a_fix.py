"""A RETURNN that lacks the second of the two methods that the fix `checkpoints` wraps."""

import returnn.torch.updater

del returnn.torch.updater.Updater.load_optimizer

from returnn.learning_rate_control import LearningRateControl  # noqa: E402
from returnn.torch.engine import Engine  # noqa: E402

assert not hasattr(Engine._load_model, "__wrapped__") and hasattr(LearningRateControl.load, "__wrapped__")
