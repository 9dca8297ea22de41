"""A STAND-IN step of two tasks, whose first ports a stranger and another job have taken."""

import contextlib
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch.distributed as dist

from returnn_dist_compat.cluster import rendezvous
from returnn_dist_compat.cluster.launchers import RankInfo, Rendezvous

places = [
    RankInfo("srun", rank, 2, rank, 2, Rendezvous(sys.argv[1], ("localhost",))) for rank in (0, 1)
]
silent, talking = (
    socket.create_server(("127.0.0.1", port))
    for port in rendezvous._Search(places[0], None, None, 9)._ports[:2]
)
heard = []


def greet_as_another_job():
    while True:
        with contextlib.suppress(OSError), talking.accept()[0] as caller:
            caller.sendall(b'"returnn_dist_compat of another job"\n')
            heard.append(caller.recv(100))


threading.Thread(target=greet_as_another_job, daemon=True).start()
with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(rendezvous.meet, places)
assert first == second
assert heard
assert not any(heard)
dist.TCPStore(first.address, first.port).set("key", "the store is there")
