"""The check on one rank. With an argument, it calls compare_set as well."""

import datetime
import sys

import torch.distributed as dist

from returnn_dist_compat.backend.mapping import Choice
from returnn_dist_compat.cluster import exchange, preflight

store = dist.HashStore()
outcome = preflight.run(
    exchange.Exchange(store, 0, 1), Choice("gloo", "why"), datetime.timedelta(seconds=60)
)
assert outcome.status is preflight.Status.PASSED
if sys.argv[1:]:
    store.compare_set("key", "", "value")
