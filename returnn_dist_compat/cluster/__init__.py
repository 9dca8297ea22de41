"""Launchers, finding rank 0, and the preflight check. Nothing here imports torch at import."""

import os
from typing import Any, Callable


class ClusterError(RuntimeError):
    """The job cannot start."""


def with_or_without_libuv(init: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """For `TCPStore.__init__`. torch asks for libuv by default, though its builds for Windows and Debian lack it."""
    try:
        init(*args, **kwargs)
    except RuntimeError as error:
        if "without libuv" not in str(error) or os.environ.get("USE_LIBUV") == "1":
            raise
        init(*args, **{**kwargs, "use_libuv": False})
