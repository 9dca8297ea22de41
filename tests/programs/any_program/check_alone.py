"""The check on one rank. With an argument, it calls compare_set as well."""

import datetime
import sys

import torch.distributed as dist

from returnn_dist_compat.cluster import check, exchange
from returnn_dist_compat.core.mapping import Choice

store = dist.HashStore()
outcome = check.check(exchange.Exchange(store, 0, 1), Choice("gloo", "why"), datetime.timedelta(seconds=60))
assert outcome.status is check.Status.PASSED
if sys.argv[1:]:
    store.compare_set("key", "", "value")
