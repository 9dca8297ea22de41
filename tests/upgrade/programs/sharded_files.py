"""The end of a config whose 16 sequences lie in four files.

Each rank prints the ones that it trains on.
"""

import os

import h5py
import numpy


def write(number):
    name = f"part {number} of rank {os.environ['RANK']}.hdf"
    with h5py.File(name, "w") as file:
        file.attrs.update(inputPattSize=10, numSeqs=4, numTimesteps=12, numDims=1, numLabels=10)
        file["inputs"] = numpy.arange(12, dtype="int32") % 10
        file["targets/data/classes"] = file["inputs"][:]
        file["seqLengths"] = numpy.full((4, 2), 3, "int32")
        file["seqTags"] = numpy.array([f"seq{number}{index}" for index in range(4)], "S5")
        file.create_group("targets/size").attrs["classes"] = [10, 1]
        file.create_group("targets/labels")
    return name


def read(files):
    return {"class": "HDFDataset", "files": files, "seq_ordering": "random", **sub_dataset_options}


_step = globals()["train_step"]


def train_step(*, extern_data, **arguments):
    print("SEES", *extern_data["seq_tag"].raw_tensor)
    _step(extern_data=extern_data, **arguments)


sub_dataset_options = {}
train = {
    "class": "DistributeFilesDataset",
    "files": [write(number) for number in range(4)],
    "partition_epoch": 1,
}
train.update(get_sub_epoch_dataset=read, distrib_shard_files=True)
dev, num_epochs = None, 1
