"""The errors that `explain`, `jobs` and `doctor` know."""

from __future__ import annotations

from typing import NamedTuple

from ..hooking import settings
from ..hooking.report import tagged


class KnownError(NamedTuple):
    symptoms: tuple[str, ...]  # any one of these, to the letter
    cause: str
    advice: str = ""  # the way out, unless a fix cures it
    keeps_hash: bool = True  # whether that way out does
    raised_in: str | None = None  # a pattern for the files of the last two frames, where one symptom has two causes
    also_requires: tuple[str, ...] = ()  # patterns of which the same log has to hold one, for the same purpose
    is_secondary: bool = False  # what a rank prints when another has failed; it is the cause only if nothing else is
    fix: str | None = None  # the one that cures it


def _ours(tag: str, *phrases: str) -> tuple[str, ...]:
    """The symptoms of an error that we raise. Releases 0.1 and 0.2 had no tags, and printed these phrases."""
    return (tagged(tag, "").strip(), *phrases)


_GLOO_TIMEOUT = ("ms for recv operation to complete", "ms for send operation to complete")

KNOWN_ERRORS = (
    # What a fix cures.
    KnownError(("No backend type associated with device type cpu",), "no backend for the CPU", fix="backend"),
    KnownError(
        ("No backend type associated with device type cuda",), "mpi serves no CUDA tensors on torch 2.1", fix="backend"
    ),
    KnownError(("doesn't have NCCL built in",), "torch has no NCCL", fix="backend"),
    KnownError(
        ("ProcessGroupNCCL is only supported with GPUs", "nccl2 requires at least one CUDA device"),
        "NCCL without a GPU",
        fix="backend",
    ),
    KnownError(("connectFullMesh failed",), "gloo cannot connect", fix="backend"),
    KnownError(
        ("terminate called without an active exception",),
        "Python ended before gloo did",
        fix="backend",
        is_secondary=True,
    ),
    KnownError(("Weights only load failed",), "torch.load refuses the checkpoint", fix="checkpoints"),
    KnownError(("The keys {'backend'} were not read",), "data workers reject the backend key", fix="data_workers"),
    KnownError(("has no attribute 'num_iterations'",), "torch 2.1 removed DDP's num_iterations", fix="ddp_iterations"),
    KnownError(
        ("RANK expected, but not set", "this process was started by mpirun", "No such file or directory: 'mpirun'")
        + ("mpirun has detected an attempt to run as root", "There are not enough slots available"),
        "not started by torchrun",
        fix="launchers",
        also_requires=("mpirun", "srun: error: \\S+ tasks? (\\d+[-,]|[1-9])"),
    ),
    KnownError(
        ("seconds waiting for clients", "Socket Timeout"),
        "the torchruns of several nodes have no rendezvous",
        fix="launchers",
        also_requires=("--nnodes=(?!1\\b)",),
    ),
    KnownError(
        ("name 'np' is not defined", "name 'array' is not defined", "convert string to float: 'np."),
        "numpy values in the learning-rate file",
        fix="learning_rates",
        raised_in="learning_rate_control\\.py",
    ),
    KnownError(
        ("name 'np' is not defined", "name 'array' is not defined"),
        "numpy values in the config",
        fix="numpy_in_configs",
        raised_in="config[^/\\n]*$|^$",
    ),
    KnownError(
        ("'numpy.ndarray' object has no attribute 'tostring'", "The binary mode of fromstring is removed"),
        "numpy 2.3 removed tostring and binary fromstring",
        fix="numpy_removals",
    ),
    KnownError(
        ("unexpected keyword argument 'newshape'",), "numpy 2.4 removed reshape's newshape", fix="numpy_removals"
    ),
    KnownError(
        ("No module named 'onnxscript'", "Failed to convert 'dynamic_axes' to 'dynamic_shapes'"),
        "torch 2.9 changed its ONNX exporter",
        fix="onnx_export",
    ),
    KnownError(
        ("'array.array' object has no attribute 'tostring'",), "Python 3.9 removed array.tostring", fix="rasr_caches"
    ),
    KnownError(
        ("unexpected keyword argument 'colorize'",), "Python 3.13 formats tracebacks in a new way", fix="tracebacks"
    ),
    # What this package refuses.
    KnownError(
        _ours("invalid-backend", "is no valid torch backend"),
        "the backend in torch_distributed is not valid",
        f"Set {settings.BACKEND} to a valid one, and leave the config.",
    ),
    KnownError(
        _ours("backend-as-engine", "but that key selects RETURNN's engine", "KeyError: 'nccl'", "KeyError: 'gloo'"),
        "a torch backend stands in the config's top-level `backend`",
        'Write `backend = "torch"`, and name the torch backend inside `torch_distributed`.',
        keeps_hash=False,
    ),
    KnownError(
        _ours("lost-gpus", "but torch sees none"),
        "the job was given GPUs, and they have failed",
        f"Repair or exclude the host. To run without GPUs, set {settings.BACKEND}=gloo.",
    ),
    KnownError(
        _ours("backends-differ", "The ranks would use different backends", "and a peer may be using it"),
        "some ranks have no GPU or no NCCL",
        "On the host that is named first, check nvidia-smi, CUDA_VISIBLE_DEVICES and the build of torch.",
    ),
    KnownError(
        _ours("gloo-interface", "gloo cannot start: ", "Unable to find address for: "),
        "GLOO_SOCKET_IFNAME names no interface",
        "Name an interface exactly. NCCL's forms (`^lo`, `=eth0`, a prefix) do not work for gloo.",
    ),
    KnownError(
        _ours("gloo-unreachable", "returnn_dist_compat: error: gloo", "ClusterError: gloo"),
        "the hosts cannot reach each other at gloo's addresses",
        "Open the firewall, as gloo uses any free port, or set GLOO_SOCKET_IFNAME to a network that the hosts share.",
    ),
    KnownError(
        _ours("no-launcher", "but this process was started", "RANK expected, but not set"),
        "a config with torch_distributed was started as a single process",
        "Start several ranks with torchrun, srun or mpirun. In Sisyphus that takes `horovod_num_processes`.",
        keeps_hash=False,
    ),
    KnownError(
        _ours("no-rendezvous", "The ranks cannot find each other"),
        "the ranks cannot reach rank 0",
        "Open the firewall between the nodes, or set MASTER_ADDR and MASTER_PORT to a place that all can reach.",
    ),
    KnownError(
        _ours("one-worker", "needs the Slurm engine") + _ours("several-mpiruns", "has started an mpirun of its own"),
        "the job cannot be made one training over its nodes",
        "Import this package in the manager and use Sisyphus's Slurm engine, or set up torchrun's rendezvous yourself.",
    ),
    KnownError(
        _ours("invalid-timeout", "must be a number of seconds from"),
        f"{settings.TIMEOUT} is not valid",
        "Give it a plain number of seconds, such as 7200.",
    ),
    KnownError(
        _ours("refused-object", "which is neither a plain numpy value nor named"),
        "a checkpoint holds an object that is not allowed",
        "If you trust the file, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for the job.",
    ),
    KnownError(
        _ours("damaged-file", "the file is damaged (", "PytorchStreamReader failed"),
        "a checkpoint is cut off or damaged",
        "Restore it, or move that epoch's files aside, so that RETURNN goes on from the epoch before.",
    ),
    KnownError(
        _ours("shortened-array", "numpy has shortened this array"),
        "the config holds an array that numpy has shortened",
        "Give the config a list in its place.",
        keeps_hash=False,
    ),
    # What the upgrade broke beyond our reach.
    KnownError(
        ("name 'np' is not defined",),
        "a script of i6_core or your own reads numpy values in a learning-rate file",
        "The file was written without this package. Update i6_core, or give that `eval` the name `np`.",
        raised_in=r"(?<!learning_rate_control\.py)\n<string>$",
    ),
    KnownError(
        _ours("no-exporter", "no longer has the TorchScript exporter"),
        "this torch cannot write the ONNX graph of torch 2.5",
        "Run the export with an older torch, and keep the hash of `returnn_python_exe` with `hash_overwrite`.",
    ),
    # What was wrong on the software of its time too.
    KnownError(
        ("AssertionError: <DistributeFilesDataset", "Cannot use both dataset-sharding"),
        "distrib_shard_files trips an assertion in a data worker",
        "Pin a RETURNN of 2026-06-11 or later, with `behavior_version = 26`. Earlier ones lose data in silence.",
        keeps_hash=False,
        raised_in=r"distrib_files\.py$|^$",
    ),
    KnownError(
        ("No module named 'horovod'",),
        "i6_core before 2023-11-26 writes use_horovod into a torch config",
        "Update i6_core, and remove the job's `finished.create_files.1`, so that the config is written again.",
    ),
    KnownError(
        ("op.preamble.length <= op.nbytes",),
        "DDP sends BatchNorm's buffers while only rank 0 evaluates",
        'Add `"options": {"broadcast_buffers": False}` to `torch_distributed`.',
        keeps_hash=False,
    ),
    KnownError(
        ("assert idi >= 0",),
        "the cache of an HDFDataset has raced with the thread that fills it",
        'Set `cache_size = "0"` in `post_config`, and remove the job\'s `finished.create_files.1`.',
    ),
    KnownError(
        _GLOO_TIMEOUT,
        "RETURNN before 2023-11-15 hangs after the first epoch, as only rank 0 opens the dev set",
        "Pin a RETURNN of 2023-11-15 or later.",
        keeps_hash=False,
        also_requires=(r"RETURNN starting up, version 1\.2023(0|10|110|111[0-4])",),
        is_secondary=True,
    ),
    KnownError(
        _GLOO_TIMEOUT,
        "a rank waited for longer than the group's timeout, as when rank 0 evaluates for more than 30 minutes",
        f"Set {settings.TIMEOUT} to more seconds than the evaluation takes.",
        is_secondary=True,
    ),
    KnownError(
        ("torch distributed: unexpected device 'cpu'",),
        "this RETURNN needs a GPU for torch_distributed",
        'Run the job on GPUs. RETURNN 1.20261022.211313 also takes an explicit `device = "cpu"`.',
    ),
    # What the training's Python lacks.
    KnownError(
        ("No module named 'torchdata", "cannot import name 'RoutedDecoder'"),
        "RETURNN before 2023-10-16 needs torchdata",
        "Install torchdata==0.9.0, which works with torch 2.13 and not with 2.16.",
    ),
    KnownError(
        ("No module named 'pkg_resources'",),
        "torch 2.1 needs an older setuptools",
        "Install `setuptools<70` for the training's Python.",
    ),
    KnownError(
        ("Module onnx is not installed",),
        "the ONNX export needs the package onnx",
        "Install onnx for the job's Python.",
    ),
    KnownError(
        ("No module named 'tree'", "No module named 'h5py'", "No module named 'psutil'"),
        "RETURNN does not declare all that it imports",
        "Install dm-tree, h5py and psutil for the training's Python.",
    ),
    KnownError(
        ("Connection reset by peer", "Connection closed by peer", "Broken pipe", "ChildFailedError")
        + ("CalledProcessError", "SignalException", "RendezvousConnectionError", "DistNetworkError"),
        "another process of the job has died",
        "Read the logs of the other ranks and nodes. If none has an error, look for a kill for lack of memory.",
        is_secondary=True,
    ),
)
