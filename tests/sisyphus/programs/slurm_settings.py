"""The end of a settings.py for the tests' Slurm cluster."""

import sys


def engine():
    from sisyphus.engine import EngineSelector
    from sisyphus.localengine import LocalEngine
    from sisyphus.simple_linux_utility_for_resource_management_engine import (
        SimpleLinuxUtilityForResourceManagementEngine,
    )

    class Slurm(SimpleLinuxUtilityForResourceManagementEngine):
        def queue_state(self):
            self.reset_cache()  # it would remember the queue for 30 seconds
            return super().queue_state()

    return EngineSelector(
        {"short": LocalEngine(cpus=4), "long": Slurm({"cpu": 1, "mem": 1, "time": 1})}, "long"
    )


SIS_COMMAND = [sys.executable, sys.argv[0]]
WAIT_PERIOD_JOB_CLEANUP = PLOGGING_UPDATE_FILE_PERIOD = 1
