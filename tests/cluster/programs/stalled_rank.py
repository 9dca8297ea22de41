"""A STAND-IN step of two tasks.

Rank 1 stalls once, between the greeting and its answer, as on an overloaded node.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch.distributed as dist

from returnn_dist_compat.cluster import rendezvous
from returnn_dist_compat.cluster.launchers import RankInfo, Rendezvous

places = [
    RankInfo("srun", rank, 2, rank, 2, Rendezvous(sys.argv[1], ("localhost",))) for rank in (0, 1)
]
send, stalls = rendezvous._send, [rendezvous._REPLY_WAIT + 1]


def send_late(connection, value):
    if value == 1 and stalls:
        time.sleep(stalls.pop())
    send(connection, value)


rendezvous._send = send_late
with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(rendezvous.meet, places)
assert first == second
assert not stalls
dist.TCPStore(first.address, first.port).set("key", "the store is there")
