"""Someone else patches over us, and we are uninstalled."""

import sys

from returnn.torch.distributed import DistributedContext

import returnn_dist_compat

ours = DistributedContext.__init__
DistributedContext.__init__ = theirs = lambda self: ours(self)
returnn_dist_compat.uninstall()
assert DistributedContext.__init__ is theirs
assert DistributedContext().built
assert "torch" not in sys.modules
