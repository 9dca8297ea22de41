"""A rank spawns a worker, which asks RETURNN for the rank.

With an argument, the rank imports the hook from there.
"""

import multiprocessing
import os
import sys


def place():
    import torch.distributed as dist
    from returnn.config import Config
    from returnn.torch.distributed import get_ctx

    context = get_ctx(Config({"backend": "torch", "torch_distributed": {"backend": "gloo"}}))
    return context.rank(), context.size(), dist.is_initialized()


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.path.append(sys.argv[1])
        import returnn_dist_compat  # noqa: F401

    expected = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    assert place() == (*expected, True)
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply_async(place).get(60) == (*expected, False)
