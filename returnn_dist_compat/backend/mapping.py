"""The mapping: from the request, and what a host can do, to the backend to use. No torch."""

from __future__ import annotations

import difflib
from typing import Callable, Mapping, NamedTuple, Sequence

from ..hooking import settings
from ..hooking.report import tagged

COMBINED = "cpu:gloo,cuda:nccl"

# Backends that some torch 2 ships, and their devices. One that this torch lacks is left to torch's
# own error.
BUILT_IN: Mapping[str, Sequence[str]] = {
    "gloo": ("cpu", "cuda"),
    "mpi": ("cpu", "cuda"),
    "ucc": ("cpu", "cuda"),
    "fake": ("cpu", "cuda"),
    "nccl": ("cuda",),
    "nccl2": ("cuda",),
    "xccl": ("xpu",),
}
_DEVICES = "cpu cuda hip hpu ipu lazy maia meta mps mtia privateuseone ve vulkan xla xpu".split()
_ENGINES = ("torch", "pytorch", "tensorflow", "tensorflow-net-dict", "jax")


class Host(NamedTuple):
    """What a machine and its torch can do."""

    # Asked only when it matters, as the question starts the CUDA driver.
    has_gpu: Callable[[], bool]
    has_nccl: bool
    has_gloo: bool = True
    plug_ins: Mapping[str, Sequence[str]] = {}  # further backends, and their devices
    # torch's default on an accelerator other than CUDA, such as "xpu:xccl". The question starts the
    # driver too.
    other_accelerator: Callable[[], str | None] = lambda: None
    given_gpus: str | None = None  # CUDA_VISIBLE_DEVICES, if that names any
    default_has_gloo: bool = False  # torch before 2.6 builds gloo when no backend is named


class Choice(NamedTuple):
    """The string to give to torch, and why."""

    backend: str
    reason: str


class Fallback(Choice):
    """A choice that falls short of the request, and deserves a warning."""


class InvalidSetting(ValueError):
    """A value of the user's that cannot work."""

    def __init__(self, problem: str, advice: str, tag: str = "invalid-backend") -> None:
        super().__init__(problem, advice, tag)
        self.problem = problem
        self.advice = advice
        self.tag = tag

    def __str__(self) -> str:
        return tagged(self.tag, f"{self.problem} {self.advice}")


def choose(requested: object, host: Host, device: str | None = None) -> Choice:
    """Map a request to a backend. One that no host could serve raises InvalidSetting."""
    served = parse(requested, host)
    if not host.has_gloo:
        return Choice(_as_asked(requested, served), "this build of torch has no gloo to add")
    if set(served.values()) == {"gloo"} and set(served) <= {"cpu", "cuda"}:
        # Bare, because RETURNN and Lightning avoid ReduceOp.AVG only when get_backend() == "gloo".
        return Choice("gloo", "gloo serves the CPU and CUDA")
    if served.get("cpu", "gloo") != "gloo":
        return Choice(_as_asked(requested, served), f"{served['cpu']} serves the CPU itself")

    others = ",".join(f"{kind}:{name}" for kind, name in served.items() if kind != "cpu")
    if others not in ("", "cuda:nccl"):
        reason = "gloo serves CPU tensors beside the accelerator's backend"
        return Choice(f"cpu:gloo,{others}", reason)
    # What is left has named NCCL, or nothing.
    gloo_alone = Fallback if served else Choice
    if device is not None and device.strip().lower().partition(":")[0] == "cpu":
        return gloo_alone("gloo", 'the device is "cpu"')
    if not served and host.other_accelerator():
        return choose(host.other_accelerator(), host)
    if not host.has_nccl:
        return gloo_alone("gloo", "this torch has no NCCL")
    if not host.has_gpu():
        return gloo_alone("gloo", "no GPU is visible")
    return Choice(COMBINED, "gloo serves CPU tensors, and NCCL serves CUDA tensors")


def _as_asked(requested: object, served: Mapping[str, str]) -> str:
    """Spell the request as torch takes it."""
    if not served:
        return "undefined"
    if ":" not in str(requested):
        return next(iter(served.values()))
    return ",".join(f"{kind}:{name}" for kind, name in served.items())


def differs_from_stock(requested: object, choice: Choice, host: Host) -> bool:
    """Say whether the choice gives the job a backend that it would not have had without us."""
    try:
        served = parse(requested, host)
    except InvalidSetting:  # RETURNN_DIST_COMPAT_BACKEND has replaced the request
        return True
    if served:
        return served != parse(choice.backend, host)
    return choice.backend != "gloo" and not host.default_has_gloo


def adds_gloo(requested: object, choice: Choice, host: Host) -> bool:
    """Say whether the request names only an accelerator's backend, and gets gloo beside it."""
    served = parse(requested, host)
    return bool(served) and "cpu" not in served and choice.backend.startswith("cpu:gloo,")


def choose_unless_forced(
    requested: object, forced: str, host: Host, device: str | None = None
) -> Choice:
    """Map `forced`, the value of our variable, if it has one, and else the request."""
    if forced:
        try:
            choice = choose(forced, host, device)
        except InvalidSetting as error:
            raise InvalidSetting(f"{settings.BACKEND}: {error.problem}", error.advice) from None
        return choice._replace(reason=f"{settings.BACKEND} is {forced!r}; {choice.reason}")
    try:
        return choose(requested, host, device)
    except InvalidSetting as error:
        advice = f"{error.advice} To keep the config and its hash, set {settings.BACKEND} instead."
        raise InvalidSetting(error.problem, advice) from None


def lost_gpus(choice: Choice, host: Host) -> str | None:
    """Say why the job must not start, if it would quietly train without its GPUs."""
    if not isinstance(choice, Fallback) or not host.given_gpus:
        return None
    if not host.has_nccl or host.has_gpu():
        return None
    return tagged(
        "lost-gpus",
        f"The job asks for NCCL and was given GPUs (CUDA_VISIBLE_DEVICES={host.given_gpus}), but "
        "torch sees none. Check nvidia-smi and the driver on this host. To run without GPUs all "
        f"the same, set {settings.BACKEND}=gloo.",
    )


def parse(requested: object, host: Host) -> dict[str, str]:
    """Return the backend that a request names for each device. It is empty if it names none."""
    if requested is None:
        return {}
    if not isinstance(requested, str):
        problem = f"it has the type {type(requested).__name__}, and must be a string"
        raise _invalid(requested, problem)
    parts = [part.strip() for part in requested.lower().split(",") if part.strip()]
    if parts in ([], ["undefined"]):
        return {}

    known = {**host.plug_ins, **BUILT_IN}
    served: dict[str, str] = {}
    for part in parts:
        *prefix, name = (word.strip() for word in part.split(":"))
        _check_name(requested, name, known)
        if not prefix and len(parts) == 1:
            return dict.fromkeys(known[name], name)
        if len(prefix) != 1:
            raise _invalid(requested, "each part of a list must have the form device:backend")
        (kind,) = prefix
        _check_device(requested, kind, known)
        if kind in served:
            raise _invalid(requested, f'it names the device "{kind}" twice')
        if kind == "cpu" and "cpu" not in BUILT_IN.get(name, ["cpu"]):
            raise _invalid(requested, f"{name} cannot serve the CPU")
        served[kind] = name
    return served


def _check_name(requested: str, name: str, known: Mapping[str, Sequence[str]]) -> None:
    """Raise for a backend that is unknown, and name the likely slip."""
    if name in known:
        return
    if name in _ENGINES:
        raise _invalid(
            requested,
            f'"{name}" names a RETURNN engine, which belongs in the top-level `backend` of the '
            "config",
            f'Inside torch_distributed, use "{COMBINED}", or leave `backend` out',
        )
    problem = f'"{name}" is unknown'
    for close in difflib.get_close_matches(name, known, 1):
        problem += f' (did you mean "{close}"?)'
    raise _invalid(requested, f"{problem}; known are {', '.join(sorted(known))}")


def _check_device(requested: str, kind: str, known: Mapping[str, Sequence[str]]) -> None:
    """Raise for a device that neither torch nor a plug-in knows."""
    if kind in _DEVICES or any(kind in devices for devices in known.values()):
        return
    problem = f'"{kind}" is no torch device'
    if kind == "gpu":
        problem += ' (GPUs are called "cuda")'
    raise _invalid(requested, problem)


def _invalid(
    requested: object, problem: str, advice: str = f'Use "{COMBINED}", or leave it out'
) -> InvalidSetting:
    return InvalidSetting(f"{requested!r} is no valid torch backend: {problem}.", f"{advice}.")


def check_engine(value: object) -> None:
    """Raise if a config's top-level `backend` holds what belongs inside `torch_distributed`."""
    words = str(value).lower().replace(":", " ").replace(",", " ").split()
    if any(word in BUILT_IN for word in words):
        raise InvalidSetting(
            f"The top-level `backend` of the config is {value!r}, but that key selects "
            "RETURNN's engine.",
            f'Write backend = "torch", and torch_distributed = {{"backend": {value!r}}} for the '
            "torch backend.",
            "backend-as-engine",
        )
