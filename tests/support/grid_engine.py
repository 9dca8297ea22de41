"""A real Grid Engine on the tests' hosts, with all of its files in their folder.

Each node has two slots.
"""

import re
import shutil
from pathlib import Path

from support import passed
from support.slurm import HOSTS, address

DEBIAN = Path("/usr/share/gridengine")
# Sisyphus asks for `gpu` and `num_proc` with every job. The parallel environment gives each node
# one slot in turn.
_CONFIGURE = """
set -e
edit() { qconf "$1" $2 | sed -E "$4" > edited; qconf "$3" edited; }
echo login > default/common/act_qmaster
sge_qmaster
until qconf -sh > /dev/null; do sleep 0.2; done
for host in login node1 node2; do qconf -ah $host || true; qconf -as $host; done
edit -sc "" -Mc 's/^(num_proc +\\S+ +INT +)==/\\1<=/; $a gpu gpu INT <= YES YES 0 0'
edit -ssconf "" -Msconf 's/^(schedule_interval).*/\\1 0:0:1/'
printf '%s\\n' "pe_name mpi" "slots 99" "user_lists NONE" "xuser_lists NONE" \\
    "start_proc_args NONE" "stop_proc_args NONE" 'allocation_rule $round_robin' \\
    "control_slaves TRUE" "job_is_first_task FALSE" \\
    "urgency_slots min" "accounting_summary FALSE" "qsort_args NONE" > mpi
qconf -Ap mpi
edit -sq "" -Aq 's/^(qname).*/\\1 all.q/; s/^(hostlist).*/\\1 node1 node2/; s/^(slots).*/\\1 2/
    s/^(pe_list).*/\\1 mpi/; s/^(load_thresholds).*/\\1 NONE/; s/^(complex_values).*/\\1 gpu=0/'
"""


def start(hosts, unavailable):
    shutil.which("sge_execd") and shutil.which("sge_qmaster") or unavailable(
        "needs Debian's gridengine packages"
    )
    root = shutil.copytree("/var/lib/gridengine", hosts.folder / "sge", symlinks=True)
    for name in ("spooldb", "qmaster", "execd"):
        (root / name).mkdir()
    for host in HOSTS:  # Grid Engine refuses a name that resolves to loopback
        names = hosts.folder / f"{host}.hosts"
        names.write_text(names.read_text().replace("127.0.1.1", address(host)))
    hosts.variables.update(SGE_ROOT=root, SGE_CELL="default")

    def adapted(name):
        text = (
            (DEBIAN / name)
            .read_text()
            .replace("/var/spool/gridengine", str(root))
            .replace("sgeadmin", "root")
        )
        return re.sub(r"(min_[ug]id) .*", r"\1 0", text).replace("/usr/bin/mail", "/bin/true")

    (root / "default/common/bootstrap").write_text(adapted("default-bootstrap"))
    (root / "default-configuration").write_text(adapted("default-configuration"))
    initialise = (
        (DEBIAN / "scripts/init_cluster")
        .read_text()
        .replace(f"{DEBIAN}/default-", f"{root}/default-")
    )
    passed(hosts.run(["sh", "-c", initialise, "sh", root, "default", root / "spooldb", "root"]))
    passed(hosts.run(["sh", "-c", _CONFIGURE], cwd=root, timeout=60))
    for host in ("node1", "node2"):
        passed(hosts.run(["sge_execd"], host=host))
