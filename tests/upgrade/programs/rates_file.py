"""Writes a learning-rate file with numpy values, and reads it again."""

import numpy as np
from returnn.learning_rate_control import ConstantLearningRate

written = ConstantLearningRate(1.0, default_learning_rates=[np.float64(0.5)], filename="rates")
# Scores, and what `dynamic_learning_rate` returned, are written with their type.
rates = [
    np.float32(0.25),
    np.float16(0.125),
    np.int64(1),
    np.array(0.5),
    np.array(0.5, "f"),
    np.float64("inf"),
]
written.epoch_data[1].error.update({f"score{n}": rate for n, rate in enumerate(rates)})
written.save()
read = ConstantLearningRate(default_learning_rate=1.0, filename="rates")
assert read.get_learning_rate_for_epoch(1) == 0.5
assert list(read.epoch_data[1].error.values()) == rates
