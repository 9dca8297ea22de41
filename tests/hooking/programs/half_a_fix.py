"""A RETURNN that lacks the method that the fix `checkpoints` wraps after `torch.load`."""

import returnn_dist_compat

returnn_dist_compat.uninstall()

import returnn.torch.updater  # noqa: E402
import torch  # noqa: E402

del returnn.torch.updater.Updater.load_optimizer
returnn_dist_compat.install()

from returnn.learning_rate_control import LearningRateControl  # noqa: E402

assert not hasattr(torch.load, "__wrapped__")
assert hasattr(LearningRateControl.load, "__wrapped__")
