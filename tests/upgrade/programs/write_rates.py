"""Writes a learning-rate file with numpy values in it."""

import os

import numpy as np
from returnn.learning_rate_control import ConstantLearningRate

if os.path.exists("rates"):
    os.remove("rates")
control = ConstantLearningRate(1.0, default_learning_rates=[np.float64(0.5)], filename="rates")
control.epoch_data[1].error.update(dev=np.float32(0.1), steps=np.int64(3), train=np.float64("inf"))
before = repr(np.float64(1))
control.save()
assert repr(np.float64(1)) == before
