"""Prints what RETURNN's start raises for each (options, config, environment) of the argument."""

import json
import os
import sys

import returnn.torch.distributed as module
import returnn_group

for options, more, env in json.loads(sys.argv[1]):
    before, module._is_set_up = dict(os.environ), False
    for name, value in env.items():
        os.environ.pop(name) if value is None else os.environ.update({name: value})
    try:
        returnn_group.start("gpu", options, **more)
    except Exception as error:
        print("refused:", " ".join(str(error).split()))
    os.environ.clear(), os.environ.update(before)
