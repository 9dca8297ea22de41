"""Known errors that no fix cures. Each fix lists its own, and `fixes.known_errors()` joins them into one table."""

from __future__ import annotations

from typing import NamedTuple

from . import settings


class KnownError(NamedTuple):
    symptoms: tuple[str, ...]  # any one of these, to the letter
    cause: str
    advice: str = ""  # the way out, unless a fix cures it
    keeps_hash: bool = True  # whether that way out does
    raised_in: str | None = None  # a pattern for the files of the last two frames, where one symptom has two causes
    beside: tuple[str, ...] = ()  # patterns of which the same log has to hold one, for the same purpose
    is_echo: bool = False  # what a rank prints when another has failed; it is the cause only if nothing else is
    fix: str | None = None  # filled in by `known_errors()`


_GLOO_TIMEOUT = ("ms for recv operation to complete", "ms for send operation to complete")

UNCURED = (
    # What this package refuses.
    KnownError(
        ("is no valid torch backend",),
        "the backend in torch_distributed is not valid",
        f"Set {settings.BACKEND} to a valid one, and leave the config.",
    ),
    KnownError(
        ("but that key selects RETURNN's engine", "KeyError: 'nccl'", "KeyError: 'gloo'"),
        "a torch backend stands in the config's top-level `backend`",
        'Write `backend = "torch"`, and name the torch backend inside `torch_distributed`.',
        keeps_hash=False,
    ),
    KnownError(
        ("but torch sees none",),
        "the job was given GPUs, and they have failed",
        f"Repair or exclude the host. To run without GPUs, set {settings.BACKEND}=gloo.",
    ),
    KnownError(
        ("The ranks would use different backends", "and a peer may be using it"),
        "some ranks have no GPU or no NCCL",
        "On the host that is named first, check nvidia-smi, CUDA_VISIBLE_DEVICES and the build of torch.",
    ),
    KnownError(
        ("gloo cannot start: ", "Unable to find address for: "),
        "GLOO_SOCKET_IFNAME names no interface",
        "Name an interface exactly. NCCL's forms (`^lo`, `=eth0`, a prefix) do not work for gloo.",
    ),
    KnownError(
        ("returnn_dist_compat: error: gloo", "ClusterError: gloo"),
        "the hosts cannot reach each other at gloo's addresses",
        "Open the firewall, as gloo uses any free port, or set GLOO_SOCKET_IFNAME to a network that the hosts share.",
    ),
    KnownError(
        ("but this process was started", "RANK expected, but not set"),
        "a config with torch_distributed was started as a single process",
        "Start several ranks with torchrun, srun or mpirun. In Sisyphus that takes `horovod_num_processes`.",
        keeps_hash=False,
    ),
    KnownError(
        ("The ranks cannot find each other",),
        "the ranks cannot reach rank 0",
        "Open the firewall between the nodes, or set MASTER_ADDR and MASTER_PORT to a place that all can reach.",
    ),
    KnownError(
        ("needs the Slurm engine", "has started an mpirun of its own"),
        "the job cannot be made one training over its nodes",
        "Import this package in the manager and use Sisyphus's Slurm engine, or set up torchrun's rendezvous yourself.",
    ),
    KnownError(
        ("must be a number of seconds from",),
        f"{settings.TIMEOUT} is not valid",
        "Give it a plain number of seconds, such as 7200.",
    ),
    KnownError(
        ("which is neither a plain numpy value nor named",),
        "a checkpoint holds an object that is not allowed",
        "If you trust the file, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for the job.",
    ),
    KnownError(
        ("the file is damaged (", "PytorchStreamReader failed"),
        "a checkpoint is cut off or damaged",
        "Restore it, or move that epoch's files aside, so that RETURNN goes on from the epoch before.",
    ),
    KnownError(
        ("numpy has shortened this array",),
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
        ("no longer has the TorchScript exporter",),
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
        beside=(r"RETURNN starting up, version 1\.2023(0|10|110|111[0-4])",),
        is_echo=True,
    ),
    KnownError(
        _GLOO_TIMEOUT,
        "a rank waited for longer than the group's timeout, as when rank 0 evaluates for more than 30 minutes",
        f"Set {settings.TIMEOUT} to more seconds than the evaluation takes.",
        is_echo=True,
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
        is_echo=True,
    ),
)
