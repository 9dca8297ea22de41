"""The errors that `explain`, `jobs` and `doctor` know. The first entry that fits a line counts.

A name says what the symptom means. It names a cause only where the entry asks for evidence of it.
Each entry needs a log in tests/rescue/logs/.
"""

from __future__ import annotations

import string

from ..cluster.variables import RANK_VARIABLES
from ..hooking.report import tagged
from ..hooking.settings import BACKEND, HOW_TO_SET, MODE, OLD_ONNX, TIMEOUT
from ..upgrade.torchscript import HOMES
from .errors import (
    Below,
    CalledBy,
    Error,
    InCallOfLoad,
    InLine,
    InLog,
    Kind,
    Near,
    Not,
    OwnShareOfGpu,
    RaisedIn,
    RaisedJustBelow,
    RanksDisagree,
)


def _ours(tag: str, *phrases: str) -> list[str]:
    """Return the symptoms of an error that we raise. Releases 0.1 and 0.2 had only the phrases."""
    return [tagged(tag, "").strip(), *phrases]


_RETURNN_PARTS = (
    "__main__.py config.py learning_rate_control.py torch/ util/ datasets/ engine/ sprint/"
)
_RETURNN = [f"returnn/{part}" for part in _RETURNN_PARTS.split()]
WORKER = ["sisyphus/task.py", "sisyphus/worker.py"]
_TOOL = "/tools/torch_"
_IN_RETURNN = Below(*_RETURNN)
_LOAD = "torch/serialization.py load"
_EVAL = "<string>"
_NUMPY_VALUE = [
    Near("GLOBAL numpy.core.multiarray.", "GLOBAL numpy._core.multiarray.", "GLOBAL numpy.dtype "),
    Not(InCallOfLoad("weights_only=True")),  # the caller's own choice, which no fix overrides
]
_PLAIN_HOLDER = [
    Near("GLOBAL argparse.Namespace ", "GLOBAL types.SimpleNamespace ", "GLOBAL optparse.Values "),
    Not(InCallOfLoad("weights_only=True")),
]
_NO_LOOP = ["There is no current event loop"]
_NO_GPU_MEMORY = [
    "CUDA out of memory",
    "CUDA error: out of memory",
    "'out of memory'",
    "CUBLAS_STATUS_ALLOC_FAILED",
]
_NCCL_FAULT = ["ncclSystemError", "unhandled system error"]
_NCCL_SEGMENT = ["creating shared memory segment /dev/shm/nccl", "failed to extend /dev/shm/nccl"]
_MISSING_IN_TORCH = [  # C++ names of functions and of const methods, in its three namespaces
    f"undefined symbol: _ZN{const}{it}" for const in ("", "K") for it in ("2at", "3c10", "5torch")
]
_WATCHDOG = "Watchdog caught collective operation timeout"
_STRICT = ["Weights only load failed"]
_NO_NP = "name 'np' is not defined"
_NO_ARRAY = "name 'array' is not defined"
_NO_CPU = ["No backend type associated with device type cpu"]
_NO_NCCL = ["doesn't have NCCL built in"]
_NO_RANK = ["RANK expected, but not set", "this process was started by mpirun"]
_PORT = ["The server socket has failed to listen", "The server socket has failed to bind"]
_GLOO_TIMEOUT = ["ms for recv operation to complete", "ms for send operation to complete"]
_STORE_TIMEOUT = ["wait timeout after", "Socket Timeout", "Wait timeout"]
_MISMATCH = ["op.preamble.length <= op.nbytes"]
_NO_JIT = [
    *(f"module 'torch.jit' has no attribute '{name}'" for name in HOMES),
    *(f"cannot import name '{name}' from 'torch.jit'" for name in HOMES),
]
_OLD_DRIVER = ["driver on your system is too old", "CUDA driver version is insufficient"]
_NO_GPU = [
    "No GPU device found, but config requested",
    "No CUDA GPUs are available",
    "no CUDA-capable device is detected",
    "Found no NVIDIA driver",
    "CUDA driver initialization failed",
    "Torch not compiled with CUDA enabled",
]
_NO_SPACE = "No space left on device"
_SEVERAL_TASKS = [": tasks ", *(f": task {number}" for number in range(1, 10))]
_SEVERAL_NODES = [f"nnodes={number}" for number in range(2, 20)]
_BEFORE_2023_11_15 = ["0", "10", "110", *(f"111{day}" for day in range(5))]

_AGAIN = "Submit the job again. A training goes on from its last checkpoint."
_TRUST = f"If you trust the file, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for the job. {HOW_TO_SET}"
_OTHER_LOGS = "Read the logs of the other ranks and nodes."
_ONTO_GPU_0 = (
    "every rank loads a checkpoint onto GPU 0, as `torch.load` does without a `map_location`"
)
_LARGER_GPU = "Use a GPU with more memory. Leave the batch size, which is hashed."
_NEWER_DRIVER = "Update the driver, or install a build of torch for an older CUDA."
_MORE_SHARED_MEMORY = (
    "Give the job or its container a larger /dev/shm, or see what else fills it on that node. "
    'With `torch_dataloader_opts = {"num_workers": 0}` in `post_config`, it needs less.'
)

# What a fix cures, where the frames show a call that it patches.
_CURED = [
    Error(name="no backend for the CPU", symptoms=_NO_CPU, evidence=[_IN_RETURNN], fix="backend"),
    Error(name="torch has no NCCL", symptoms=_NO_NCCL, evidence=[_IN_RETURNN], fix="backend"),
    Error(
        name="torch.load refuses the checkpoint",
        symptoms=_STRICT,
        evidence=[CalledBy(*_RETURNN, callee=_LOAD), *_NUMPY_VALUE],
        fix="checkpoints",
        advice=_TRUST,
    ),
    Error(
        name="torch.load refuses a `Namespace` in a checkpoint, such as fairseq's",
        symptoms=_STRICT,
        evidence=[CalledBy(*_RETURNN, callee=_LOAD), *_PLAIN_HOLDER],
        fix="checkpoints",
        advice=_TRUST,
        since="0.5.0",
    ),
    Error(
        name="a recipe's torch.load refuses a `Namespace`",
        symptoms=_STRICT,
        evidence=[Below(*_RETURNN, *WORKER), *_PLAIN_HOLDER],
        fix="recipe_loads",
        advice=_TRUST,
        since="0.5.0",
    ),
    Error(
        name="torch.load refuses the optimizer's options",
        symptoms=_STRICT,
        evidence=[CalledBy("returnn/torch/updater.py", callee=_LOAD)],
        fix="checkpoints",
        advice=_TRUST,
    ),
    Error(
        name="torch.load refuses a tool's input",
        symptoms=_STRICT,
        evidence=[CalledBy(_TOOL, callee=_LOAD), *_NUMPY_VALUE],
        fix="tool_checkpoints",
        advice=_TRUST,
    ),
    Error(
        name="torch.load refuses numpy values",
        symptoms=_STRICT,
        evidence=[Below(*_RETURNN, *WORKER), *_NUMPY_VALUE],
        fix="recipe_loads",
        advice=_TRUST,
    ),
    Error(
        name="data workers reject the backend key",
        symptoms=["The keys {'backend'} were not read"],
        evidence=[_IN_RETURNN],
        fix="data_workers",
    ),
    Error(
        name="a data worker joins the group again",
        symptoms=_PORT,
        evidence=[
            Below("returnn/datasets/", "returnn/util/multi_proc_non_daemonic_spawn.py"),
            Below("returnn/torch/distributed.py"),
        ],
        fix="data_workers",
    ),
    Error(
        name="torch 2.1 removed DDP's num_iterations",
        symptoms=["no attribute 'num_iterations'"],
        evidence=[_IN_RETURNN],
        fix="ddp_iterations",
    ),
    Error(
        name="not started by torchrun",
        symptoms=_NO_RANK,
        evidence=[_IN_RETURNN, InLog("mpirun")],
        fix="launchers",
    ),
    Error(
        name="not started by torchrun, but by srun",
        symptoms=_NO_RANK,
        evidence=[_IN_RETURNN, InLog("srun: error: "), InLog(*_SEVERAL_TASKS)],
        fix="launchers",
    ),
    Error(
        name="i6_core's mpirun cannot start",
        symptoms=[
            "No such file or directory: 'mpirun'",
            "attempt to run as root",
            "There are not enough slots available",
        ],
        evidence=[InLog("report-bindings")],
        fix="launchers",
        needs_torchrun=True,
    ),
    Error(
        name="the torchruns of several nodes have no rendezvous",
        symptoms=["seconds waiting for clients", "Socket Timeout"],
        evidence=[InLog(*_SEVERAL_NODES), Not(InLog("--rdzv", "--master")), Not(_IN_RETURNN)],
        fix="launchers",
    ),
    Error(
        name="numpy values in the learning-rate file",
        symptoms=[_NO_NP, _NO_ARRAY, "convert string to float: 'np."],
        evidence=[CalledBy("returnn/learning_rate_control.py", callee=_EVAL)],
        fix="learning_rates",
    ),
    Error(
        name="numpy values in a Sisyphus variable",
        symptoms=[_NO_NP],
        evidence=[CalledBy("sisyphus/job_path.py", callee=_EVAL)],
        fix="numpy_in_variables",
    ),
    Error(
        name="numpy values in the config",
        symptoms=[_NO_NP],
        evidence=[
            RaisedJustBelow("custom_exec"),
            Near(*(f"np.{it}" for it in "float3 float6 float1 int uint True_ False_ str_".split())),
        ],
        fix="numpy_in_configs",
    ),
    Error(
        name="numpy has removed what RETURNN uses",
        symptoms=[
            "ndarray' object has no attribute 'tostring'",
            "mode of fromstring is removed",
            "fromstring() requires a non-empty 'sep'",  # from numpy 2.6
            "argument 'newshape'",
        ],
        evidence=[
            RaisedIn(
                "returnn/util/task_system.py",
                "returnn/datasets/generating.py",
                "returnn/datasets/util/feature_extraction.py",
            )
        ],
        fix="numpy_removals",
    ),
    Error(
        name="Python 3.9 removed array.tostring",
        symptoms=["has no attribute 'tostring'"],
        evidence=[RaisedIn("returnn/sprint/cache.py")],
        fix="rasr_caches",
    ),
    Error(
        name="torch 2.9 changed its ONNX exporter",
        symptoms=[
            "No module named 'onnxscript'",
            "Failed to convert 'dynamic_axes' to 'dynamic_shapes'",
        ],
        evidence=[Below(_TOOL, *WORKER), Below("torch/onnx/")],
        fix="onnx_export",
    ),
    Error(
        name="torch 2.16 has dropped a name of TorchScript that the job uses",
        symptoms=_NO_JIT,
        evidence=[Below(*_RETURNN, _TOOL, *WORKER)],
        fix="torchscript",
    ),
    Error(
        name="Python 3.13 formats tracebacks in a new way",
        symptoms=["keyword argument 'colorize'"],
        evidence=[_IN_RETURNN],
        fix="tracebacks",
    ),
    Error(
        name="data workers are not forked",
        symptoms=["__returnn_config__"],
        evidence=[Below("forkserver")],
        fix="forked_data_workers",
    ),
    Error(
        name="Python 3.14 makes no event loop",
        symptoms=_NO_LOOP,
        evidence=[Below("sisyphus/loader.py"), Below(*(f"python3.{it}/" for it in range(14, 20)))],
        fix="event_loop",
    ),
    Error(
        name="something, such as IPython, has unset the event loop, or this thread has none",
        symptoms=_NO_LOOP,
        evidence=[Below("sisyphus/loader.py"), Below(*(f"python3.{it}/" for it in range(8, 14)))],
        fix="event_loop",
        since="0.5.0",
    ),
    Error(
        name="Sisyphus finds no event loop: this Python is 3.14 or later, or else something such "
        "as IPython has unset it",
        symptoms=_NO_LOOP,
        evidence=[Below("sisyphus/loader.py")],
        fix="event_loop",
        since="0.5.0",
    ),
    Error(
        name="a job's stack trace cannot be saved",
        symptoms=["cannot pickle code objects"],
        evidence=[Below("_sis_setup_directory")],
        fix="stack_traces",
    ),
]

_SAME_SYMPTOMS_ELSEWHERE = [
    Error(
        name="gloo could not be added",
        symptoms=_NO_CPU,
        evidence=[InLog("goes on without a backend for CPU")],
        advice="See our warning.",
    ),
    Error(
        name="a program's group has no backend for its tensors",
        symptoms=[*_NO_CPU, *_NO_NCCL],
        advice=f"Outside RETURNN it takes this package in the program's Python, and {MODE}=all.",
    ),
    Error(
        name="a checkpoint holds what torch.load refuses",
        symptoms=[*_STRICT, "not in the zipfile format"],
        advice=_TRUST,
    ),
    Error(
        name="a port is taken",
        symptoms=_PORT,
        evidence=[Near("in use", "EADDRINUSE")],
        advice="Choose another MASTER_PORT, or give torchrun --standalone.",
    ),
    Error(
        name="the recognition has written numpy values, such as `np.str_('…')`",
        symptoms=[_NO_NP],
        evidence=[CalledBy("returnn/search.py", callee=_EVAL)],
        advice="The newest i6_core cannot read those either. Give that `eval` the name `np`. To "
        "avoid them, let the recognition write `str(…)` and `float(…)` of its values.",
    ),
    Error(
        name="an `eval` has met numpy values in a file",
        symptoms=[_NO_NP],
        evidence=[RaisedIn(_EVAL), Near("eval(")],
        advice="Give that `eval` the name `np`.",
    ),
    Error(
        name="the config holds the `repr` of a numpy array",
        symptoms=[_NO_ARRAY],
        evidence=[Below("custom_exec"), Near("array([")],
        advice="The fix `numpy_in_configs` loads one of integers, truth values or text. numpy "
        "rounds floats there, so for those give the config `.tolist()` of the array.",
        keeps_hash=False,
    ),
    Error(
        name="torch 2.16 has dropped this name of TorchScript",
        symptoms=_NO_JIT,
        advice="The fix `torchscript` gives it back in RETURNN, its tools and Sisyphus's workers. "
        "Elsewhere, use an earlier torch.",
    ),
]

_OUR_REFUSALS = [
    Error(
        name="the backend in torch_distributed is not valid",
        symptoms=_ours("invalid-backend", "is no valid torch backend"),
        advice=f"Set {BACKEND} to a valid one, and leave the config.",
    ),
    Error(
        name="a torch backend stands in the config's top-level `backend`",
        symptoms=_ours("backend-as-engine", "but that key selects RETURNN's engine"),
        advice='Write `backend = "torch"`, and name the torch backend in `torch_distributed`.',
        keeps_hash=False,
    ),
    Error(
        name="RETURNN takes a torch backend for its engine",
        symptoms=["KeyError: 'nccl'", "KeyError: 'gloo'"],
        evidence=[RaisedIn("select_engine")],
        advice='Write `backend = "torch"`, and name the torch backend in `torch_distributed`.',
        keeps_hash=False,
    ),
    Error(
        name="some ranks have no GPU or no NCCL",
        symptoms=_ours(
            "backends-differ", "The ranks would use different backends", "a peer may be using it"
        ),
        advice="On the host that is named first, check nvidia-smi, CUDA_VISIBLE_DEVICES and the "
        "build of torch.",
    ),
    Error(
        name="the job asks for NCCL, and torch sees no GPU",
        symptoms=_ours(
            "lost-gpus",
            "but torch sees none",
            "ProcessGroupNCCL is only supported with GPUs",
            "nccl2 requires at least one CUDA device",
        ),
        advice="Give it GPUs. If it had some, repair or exclude the host.",
    ),
    Error(
        name="gloo finds no address for the interface or the host that it was given",
        symptoms=_ours("gloo-interface", "gloo cannot start: ", "Unable to find address for: "),
        advice="Name an interface exactly in GLOO_SOCKET_IFNAME. NCCL's forms (`^lo`, `=eth0`, a "
        "prefix) do not work for gloo.",
    ),
    Error(
        name="gloo was told to reach another rank on loopback, and nothing listens there",
        symptoms=["connect [127.", "remote=[127."],
        evidence=[InLine("Connection refused"), Not(InLine("[returnn_dist_compat:"))],
        advice="On several nodes, a host's name resolves to loopback, so gloo has given the other "
        "nodes a wrong address: set GLOO_SOCKET_IFNAME, or mend /etc/hosts. On one node, that rank "
        "has died: read its log.",
    ),
    Error(
        name="the ranks cannot reach each other at gloo's addresses",
        symptoms=_ours(
            "gloo-unreachable",
            "returnn_dist_compat: error: gloo",
            "ClusterError: gloo",
            "connectFullMesh failed",
        ),
        advice="If no rank has died before, open the firewall, as gloo uses any free port, or set "
        "GLOO_SOCKET_IFNAME to a network that the hosts share.",
    ),
    Error(
        name="a distributed program lacks torchrun's variables",
        symptoms=_ours("no-launcher", "but this process was started", *_NO_RANK),
        advice="Start several ranks with torchrun, or RETURNN with srun or mpirun. i6_core needs "
        "`horovod_num_processes`.",
        keeps_hash=False,
    ),
    Error(
        name="the config reads its rank before it is certain to have one",
        symptoms=[*_ours("rank-read-too-early"), *(f"KeyError: '{it}'" for it in RANK_VARIABLES)],
        evidence=[InLog(*_ours("rank-read-too-early"))],
        advice='Start it with torchrun: in Sisyphus, with distributed_launch_cmd="torchrun".',
    ),
    Error(
        name="the ranks cannot reach rank 0",
        symptoms=_ours("no-rendezvous", "The ranks cannot find each other"),
        advice="Open the firewall between the nodes, or set MASTER_ADDR and MASTER_PORT to a place "
        "that all can reach.",
    ),
    Error(
        name="the job cannot be made one training over its nodes",
        symptoms=[
            *_ours("one-worker", "needs the Slurm engine"),
            *_ours("several-mpiruns", "started an mpirun of its own"),
        ],
        advice="Import this package in the manager. Use torchrun with a worker on each node, and "
        "mpirun with one worker for all nodes.",
    ),
    Error(
        name='with "mpi" alone, torch has no store',
        symptoms=_ours("mpi-alone"),
        advice=f"Set {BACKEND}=cpu:mpi,cuda:mpi.",
    ),
    Error(
        name=f"{TIMEOUT} is not valid",
        symptoms=_ours("invalid-timeout", "must be a number of seconds from"),
        advice="Give it seconds.",
    ),
    Error(
        name="a checkpoint needs an object that torch.load does not allow",
        symptoms=_ours("refused-object", "which is neither a plain numpy value"),
        advice=_TRUST,
    ),
    Error(
        name="a plain checkpoint was loaded as TorchScript",
        symptoms=["failed locating file constants.pkl"],
        advice="The file is whole. Load it with `torch.load`, or give the call a file that "
        "`torch.jit.save` has written.",
    ),
    Error(
        name="a checkpoint is cut off or damaged, or the file is none",
        symptoms=_ours(
            "damaged-file",
            "the file is damaged (",
            "PytorchStreamReader failed reading",
            "PytorchStreamReader failed locating file data/",
        ),
        advice="Restore it, or move that epoch's files aside, so that RETURNN goes on from the "
        "epoch before.",
    ),
    Error(
        name="the config holds an array that numpy has rounded or shortened",
        symptoms=[*_ours("rounded-array"), *_ours("shortened-array", "numpy has shortened this")],
        advice="Give it `.tolist()` of the array.",
        keeps_hash=False,
    ),
    Error(
        name="torch's new ONNX exporter refuses the model",
        symptoms=["TorchExportError: ", "ConversionError: "],
        evidence=[Below("torch/onnx/")],
        advice=f"With this package, {OLD_ONNX}=1 chooses the earlier exporter, which follows only "
        f"the branches that the example takes. {HOW_TO_SET}",
    ),
]

_CLUSTER_AND_HARDWARE = [
    Error(
        name="the job has reached its time limit",
        symptoms=["DUE TO TIME LIMIT"],
        advice=_AGAIN,
        kind=Kind.TIME_LIMIT,
    ),
    Error(
        name="the job was preempted or requeued",
        symptoms=["DUE TO PREEMPTION", "DUE TO JOB REQUEUE"],
        advice=_AGAIN,
        kind=Kind.PREEMPTED,
    ),
    Error(
        name="a node has failed",
        symptoms=["DUE TO NODE FAILURE", "Node failure on "],
        advice=_AGAIN,
        kind=Kind.PREEMPTED,
    ),
    Error(
        name="the job was killed for lack of memory",
        symptoms=[
            "oom-kill event",
            "oom_kill event",
            ": Out Of Memory",
            "xceeded memory limit",
            "Exceeded job memory limit",
        ],
        advice="Ask the scheduler for more memory.",
        kind=Kind.OUT_OF_MEMORY,
    ),
    Error(
        name="someone has cancelled the job or its step",
        symptoms=[" CANCELLED AT "],
        evidence=[InLine("*** JOB ", "*** STEP "), Not(InLine(" DUE TO "))],
        advice="`sacct -j ID -o State%30` says who. srun also cancels a step when one of its tasks "
        "has failed, so read the logs of any other nodes.",
        kind=Kind.CANCELLED,
    ),
    Error(
        name="torchrun was sent SIGHUP, as when its terminal closes",
        symptoms=["got signal: 1"],
        evidence=[Not(InLine(*(f"got signal: 1{digit}" for digit in string.digits)))],
        advice=f"Run it in tmux, or under the scheduler: torchrun overrides nohup. {_AGAIN}",
        kind=Kind.TRANSIENT,
    ),
    Error(
        name="other processes hold the GPU onto which this one loads a checkpoint",
        symptoms=_NO_GPU_MEMORY,
        evidence=[OwnShareOfGpu(below=0.5), Below("torch/serialization.py")],
        advice=f"This process holds little of it. In a distributed training, {_ONTO_GPU_0}: give "
        'that call `map_location="cpu"`, in code that is not hashed. Otherwise nvidia-smi shows '
        "which job is on that GPU.",
    ),
    Error(
        name="other processes hold most of the GPU's memory",
        symptoms=_NO_GPU_MEMORY,
        evidence=[OwnShareOfGpu(below=0.5)],
        advice="This process holds little of it. nvidia-smi shows whether they are another job's, "
        f"or ranks of this one, as when {_ONTO_GPU_0}.",
    ),
    Error(
        name="this process needs more memory than its GPU has",
        symptoms=_NO_GPU_MEMORY,
        evidence=[OwnShareOfGpu(at_least=0.85)],
        advice=_LARGER_GPU,
    ),
    Error(
        name="the GPU's memory is used up, by this process or by others",
        symptoms=_NO_GPU_MEMORY,
        advice="Run nvidia-smi while the job starts. If it shows several processes on one GPU, "
        f"another job is there, or {_ONTO_GPU_0}. If it shows one, the job is too large. "
        f"{_LARGER_GPU}",
    ),
    Error(
        name="the host's memory is used up",
        symptoms=["can't allocate memory", "std::bad_alloc"],
        advice="Ask for more memory.",
    ),
    Error(
        name="this build of torch has no kernels for this GPU",
        symptoms=[
            "no kernel image is available",
            "is not compatible with the current PyTorch installation",
        ],
        advice="Use another GPU, or a build of torch that has its architecture. "
        "`returnn-dist-compat doctor` on that node compares the two.",
    ),
    Error(
        name="the driver is older than this torch's CUDA",
        symptoms=_OLD_DRIVER,
        advice=_NEWER_DRIVER,
    ),
    Error(
        name="torch finds no GPU, as the driver is older than its CUDA",
        symptoms=_NO_GPU,
        evidence=[InLog(*_OLD_DRIVER)],
        advice=_NEWER_DRIVER,
    ),
    Error(
        name="torch finds no GPU that it can use",
        symptoms=_NO_GPU,
        advice="RETURNN's next lines say why. See that the job has asked for a GPU, and on that "
        "node check nvidia-smi, CUDA_VISIBLE_DEVICES and the build of torch.",
    ),
    Error(
        name="a rank has no GPU of its own, as when there are more ranks than visible GPUs",
        symptoms=["Duplicate GPU detected", "invalid device ordinal"],
        advice="Give the job a GPU for each of its ranks on a node, and check "
        "CUDA_VISIBLE_DEVICES.",
    ),
    Error(
        name="the GPU has failed",
        symptoms=[
            "CUDA error: unknown error",
            "CUDA error: uncorrectable",
            "CUDA unknown error",
            "GPU is lost",
        ],
        advice=f"{_AGAIN} If it fails on the same node again, exclude that node.",
        kind=Kind.TRANSIENT,
    ),
    Error(
        name="the GPU is busy, or not available",
        symptoms=["busy or unavailable"],
        advice=f"See whether another process holds it. {_AGAIN}",
        kind=Kind.TRANSIENT,
    ),
    Error(
        name="a kernel has stopped, of a fault of the GPU or of a bug",
        symptoms=["unspecified launch failure"],
        advice=f"{_AGAIN} If it fails on any node, look for a bug in a kernel.",
        kind=Kind.TRANSIENT,
    ),
    Error(
        name="a GPU kernel has a bug, got a bad index, or ran on a faulty GPU",
        symptoms=[
            "an illegal memory access",
            "device-side assert triggered",
            "an illegal instruction",
            "misaligned address",
        ],
        advice="Run it with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the call.",
    ),
    Error(
        name="NCCL cannot make its shared memory, as /dev/shm is too small",
        symptoms=[*_NCCL_SEGMENT, *_NCCL_FAULT],
        evidence=[InLog(*_NCCL_SEGMENT)],
        advice="Give the job or its container a larger /dev/shm. With NCCL_SHM_DISABLE=1, NCCL "
        "needs none, and may be slower.",
    ),
    Error(
        name="a socket's path is too long, as when multiprocessing makes one in a long TMPDIR",
        symptoms=["AF_UNIX path too long", "EOFError"],  # the parent's, when its manager has died
        evidence=[InLog("AF_UNIX path too long")],
        advice=f"Set TMPDIR to a path of at most 70 characters. {HOW_TO_SET}",
    ),
    Error(
        name="/dev/shm is too small",
        symptoms=[_NO_SPACE],
        evidence=[InLine("</torch_", "/dev/shm", "shared memory")],
        advice=_MORE_SHARED_MEMORY,
    ),
    Error(
        name="a process has run out of shared memory, as when /dev/shm is too small",
        symptoms=[
            "out of shared memory",
            "insufficient shared memory",
            "unable to write to file </torch_",
            "unable to allocate shared memory",
            "is killed by signal: Bus error",
        ],
        advice=_MORE_SHARED_MEMORY,
    ),
    Error(
        name="a system call has failed, as when NCCL cannot use the network or shared memory",
        symptoms=_NCCL_FAULT,
        advice="Set NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME and /dev/shm.",
    ),
    Error(
        name="a disk or a quota is full",
        symptoms=[_NO_SPACE, "Disk quota exceeded"],
        advice=f"Free some space, and move a checkpoint that was cut off aside. {_AGAIN}",
        kind=Kind.TRANSIENT,
    ),
    Error(
        name="torch could not write a file, as when a disk or a quota is full",
        symptoms=["PytorchStreamWriter failed writing", "unexpected pos "],
        advice=f"Check the file system, and move a checkpoint that was cut off aside. {_AGAIN}",
        kind=Kind.TRANSIENT,
    ),
    Error(
        name="a process has reached the limit on open files",
        symptoms=["received 0 items of ancdata", "Too many open files"],
        advice="Raise `ulimit -n` for the job.",
    ),
]

_IN_THE_TRAINING = [
    Error(
        name="the training has diverged: its score is inf or nan",
        symptoms=["Inf/nan score in step", "Model seems broken, got inf or nan"],
        advice="Another try does not help by itself. Look at the learning rate, the loss and the "
        "data of that step. A change to the config is a new experiment.",
        keeps_hash=False,
    ),
    Error(
        name="a parameter got no gradient under DDP",
        symptoms=["Expected to have finished reduction in the prior iteration"],
        advice='Let every parameter take part in the loss, or add `"options": '
        '{"find_unused_parameters": True}` to `torch_distributed`.',
        keeps_hash=False,
    ),
    Error(
        name="under DDP, a parameter is used in several reentrant backward passes, or outside "
        "`forward`",
        symptoms=["Expected to mark a variable ready only once"],
        advice="TORCH_DISTRIBUTED_DEBUG=DETAIL names the parameter. With gradient checkpointing, "
        "pass `use_reentrant=False`. Otherwise use the parameter only inside the model's "
        '`forward`, or add `"options": {"static_graph": True}` to `torch_distributed`.',
        keeps_hash=False,
    ),
    Error(
        name="the optimizer's file of the last epoch is missing",
        symptoms=["No such file or directory", "not found"],
        evidence=[InLine(".opt.pt"), InLine("FileNotFoundError", "Optimizer")],
        advice="Restore it, or move that epoch's checkpoint aside if an earlier epoch has both "
        "of its files.",
    ),
    Error(
        name="numpy 2 refuses an integer that numpy 1 wrapped around or widened",
        symptoms=["out of bounds for int", "out of bounds for uint"],
        evidence=[InLine("Python integer")],
        advice="Give that code a wider type, or install `numpy<2` for the job's Python.",
    ),
    Error(
        name="DDP sends BatchNorm's buffers while the ranks are out of step",
        symptoms=_MISMATCH,
        evidence=[
            InLog("BatchNorm"),
            InLog("_sync_buffers", "_sync_module_buffers"),
            Not(InLog("nccl", "NCCL")),
        ],
        advice='Add `"options": {"broadcast_buffers": False}` to `torch_distributed`.',
        keeps_hash=False,
    ),
    Error(
        name="the ranks have made different collectives, or passed tensors of different sizes",
        symptoms=[*_MISMATCH, "Detected mismatch between collectives"],
        advice="Run it with TORCH_DISTRIBUTED_DEBUG=DETAIL, which names each rank's call.",
    ),
]

_OLD_RETURNN = [
    Error(
        name="distrib_shard_files trips an assertion in a data worker",
        symptoms=["AssertionError: <DistributeFilesDataset", "Cannot use both dataset-sharding"],
        evidence=[Near("shard")],
        advice="Pin a RETURNN of 2026-06-11 or later, with `behavior_version = 26`. Earlier ones "
        "lose data in silence.",
        keeps_hash=False,
    ),
    Error(
        name="horovod is missing",
        symptoms=["No module named 'horovod'"],
        advice="i6_core writes `use_horovod` into torch configs too, and RETURNN ignores it there "
        "from 2023-11-26. For an earlier one, install horovod.",
    ),
    Error(
        name="RETURNN before 2024-05-13 cannot pickle a config with text that is not ASCII",
        symptoms=["'ascii' codec can't decode"],
        evidence=[Below("returnn/config.py"), Below("__setstate__")],
        advice='Set `torch_dataloader_opts = {"num_workers": 0}` in `post_config`, and remove '
        "`finished.create_files.1`.",
    ),
    Error(
        name="RETURNN before 2025-06-30 takes the digits after a path's last dot for the epoch",
        symptoms=["AssertionError"],
        evidence=[
            RaisedIn("returnn/torch/data/returnn_dataset_wrapper.py"),
            Near("_dataset.epoch is not None"),
            InLog(*(f"Job.0{letter}" for letter in string.ascii_letters + "0")),
        ],
        advice="Load the checkpoint by a link with a name such as `epoch.001.pt`, in a `tk.Path` "
        "with the original's `hash_overwrite`.",
    ),
    Error(
        name="the cache of an HDFDataset lacks a sequence, as after a race with its thread",
        symptoms=["AssertionError"],
        evidence=[Near("assert idi >= 0"), RaisedIn("returnn/datasets/")],
        advice='Set `cache_size = "0"` in `post_config`, and remove the job\'s '
        "`finished.create_files.1`.",
    ),
    Error(
        name="this RETURNN needs a GPU for torch_distributed",
        symptoms=["torch distributed: unexpected device 'cpu'"],
        advice="Give the job GPUs. If it had some, check that host.",
    ),
]

_THE_JOBS_PYTHON = [
    Error(
        name="torch or another module cannot use this numpy, as when it needs numpy 1",
        symptoms=[
            "compiled using NumPy 1.x",
            *(f"Could not infer dtype of numpy.{it}" for it in ("float", "int", "uint", "bool")),
            "Numpy is not available",
            "_ARRAY_API not found",
            "numpy.dtype size changed",
            "numpy.core.multiarray failed to import",
        ],
        advice="Install `numpy<2` for the job's Python, or update that module. torch works with "
        "numpy 2 from 2.3.",
    ),
    Error(
        name="torch 2.7 has dropped the argument `verbose` from its learning-rate schedulers",
        symptoms=["got an unexpected keyword argument 'verbose'"],
        evidence=[Near("lr_scheduler", "LR.__init__", "ReduceLROnPlateau", "WarmRestarts")],
        advice="Leave the argument out, in code that is not hashed, or use torch 2.6.",
    ),
    Error(
        name="an extension was built for another torch",
        symptoms=[*_MISSING_IN_TORCH, "Could not load this library"],
        evidence=[InLog(*_MISSING_IN_TORCH)],
        advice="Build the library that the line names again, or install its release for this "
        "torch.",
    ),
    Error(
        name="torch has found an NCCL, or another CUDA library, that is too old for it",
        symptoms=[f"undefined symbol: {it}" for it in ("nccl", "cu", "__nvJitLink", "nvshmem")],
        evidence=[InLine("libtorch", "libc10", "libcu")],
        advice="`ldd` on the library that the line names shows where the older one lies. Take its "
        "folder out of LD_LIBRARY_PATH, or reinstall torch with its nvidia-* packages.",
    ),
    Error(
        name="this torch has no libuv",
        symptoms=["without libuv support"],
        advice="Set USE_LIBUV=0.",
    ),
    Error(
        name="torchdata is missing, or does not fit this torch",
        symptoms=["No module named 'torchdata", "cannot import name 'RoutedDecoder'"],
        advice="RETURNN before 2023-10-16 needs torchdata==0.9.0, which works with torch 2.13 and "
        "not with 2.16.",
    ),
    Error(
        name="pkg_resources is missing, which newer setuptools no longer has",
        symptoms=["No module named 'pkg_resources'"],
        advice="Install `setuptools<70`.",
    ),
    Error(
        name="a library has removed what the recipe uses",
        symptoms=[
            "No module named 'torchaudio.prototype",
            "module 'torchaudio' has no attribute",
            "takes 0 positional",
            "takes 1 positional",
        ],
        evidence=[InLine("torchaudio", "mel()", "resample()", "melspectrogram()", "mfcc()")],
        advice="Install the librosa or torchaudio of the recipe's time, or change the call in code "
        "that is not hashed.",
    ),
    Error(
        name="a module is missing",
        symptoms=["ModuleNotFoundError: ", "Module onnx is not installed"],
        evidence=[Not(InLine("__returnn_config__"))],
        advice="Install it for the job's Python, or mend the path to it. RETURNN needs dm-tree, "
        "h5py and psutil, and does not declare them.",
    ),
]

# What a process prints when another is slow, or has failed.
_ECHOES = [
    Error(
        name="RETURNN before 2023-11-15 hangs after the first epoch, as only rank 0 opens `dev`",
        symptoms=_GLOO_TIMEOUT,
        evidence=[InLog(*(f"starting up, version 1.2023{date}" for date in _BEFORE_2023_11_15))],
        advice="Pin a RETURNN of 2023-11-15 or later.",
        keeps_hash=False,
        kind=Kind.ECHO,
    ),
    Error(
        name="a rank has waited too long in the DataLoader, as during a slow evaluation on rank 0",
        symptoms=[*_STORE_TIMEOUT, *_GLOO_TIMEOUT],
        evidence=[Below("dataloader.py"), Below("new_group")],
        advice=f"Set {TIMEOUT} to more seconds than the evaluation takes. It reaches that call "
        f"from release 0.4.0. {HOW_TO_SET}",
        kind=Kind.ECHO,
    ),
    Error(
        name="the ranks have come to different collectives at the same sequence number",
        symptoms=[_WATCHDOG],
        evidence=[RanksDisagree()],
        advice="No timeout helps. Look for a branch that only some ranks take, or a tensor whose "
        "size differs. TORCH_DISTRIBUTED_DEBUG=DETAIL stops at the first such call.",
    ),
    Error(
        name="a rank never came to a collective: it is slow, hangs, has died, or made another call",
        symptoms=[
            *_GLOO_TIMEOUT,
            _WATCHDOG,
            "watchdog got stuck",
            "watchdog hang",
            "NCCL operation timed out",
            "collective operation timed out",
            "Operation timed out after",
        ],
        # curl and others print the last symptom too, but not with torch's "ms".
        evidence=[InLine("ms for", " ms", "atchdog", "NCCL", "collective")],
        advice=f"{_OTHER_LOGS} If they show another OpType at the same SeqNum, no timeout helps. "
        f"If rank 0 was only evaluating, the job needs a longer {TIMEOUT}.",
        kind=Kind.ECHO,
    ),
    Error(
        name="nothing was reached at that name and port",
        symptoms=[
            "The client socket has timed out",
            "The client socket has failed to connect to any",
            "The connection to the C10d store has failed",
        ],
        advice="See that rank 0 has started, that MASTER_ADDR and MASTER_PORT lead to it, and that "
        "no firewall is in the way.",
        kind=Kind.ECHO,
    ),
    Error(
        name="a rank has waited in vain for the others in torch's store",
        symptoms=[*_STORE_TIMEOUT, "seconds waiting for clients"],
        advice=f"{_OTHER_LOGS} See that all of them have started.",
        kind=Kind.ECHO,
    ),
    Error(
        name="a data worker has ended before its work was done",
        symptoms=["exited unexpectedly", "is killed by signal"],
        evidence=[InLine("DataLoader worker")],
        advice="Look for that worker's own error above. If it was killed, look for a lack of "
        "memory.",
        kind=Kind.ECHO,
    ),
    Error(
        name="a connection has closed: another process of the job has died, or the network failed",
        symptoms=[
            "Connection reset by peer",
            "Connection closed by peer",
            "Broken pipe",
            "to recv, got 0 bytes",
            "RendezvousConnectionError",
            "ncclRemoteError",
            "remote process exited",
            "communicator was aborted",
        ],
        advice=f"{_OTHER_LOGS} If none has an error, look for a kill for lack of memory.",
        kind=Kind.ECHO,
    ),
    Error(
        name="another process of the job has died of SIGKILL",
        symptoms=["Signal 9 (SIGKILL)", "Return-Code: -9"],
        advice="Ask the scheduler, or the node's kernel log, whether memory ran out.",
        kind=Kind.ECHO,
    ),
    Error(
        name="torchrun was told to stop, by the scheduler, `kill` or Ctrl-C",
        symptoms=["SignalException: Process "],
        advice="Ask the scheduler why the job has ended.",
        kind=Kind.ECHO,
    ),
    Error(
        name="a process has aborted, as when Python ends before gloo does",
        symptoms=["terminate called without an active exception"],
        advice="See whether the job's work was complete.",
        kind=Kind.ECHO,
    ),
]

KNOWN_ERRORS = [
    *_CURED,
    *_SAME_SYMPTOMS_ELSEWHERE,
    *_OUR_REFUSALS,
    *_CLUSTER_AND_HARDWARE,
    *_IN_THE_TRAINING,
    *_OLD_RETURNN,
    *_THE_JOBS_PYTHON,
    *_ECHOES,
]
