import importlib
import os
import sys


class ConfigManager:
    def __init__(self):
        self._config_readers = []
        if "asyncio" in sys.modules:  # the real one always asks; the import is slow
            self.loop = sys.modules["asyncio"].get_event_loop()

    def load(self, name):
        """`name` is "config/FILE.py", or a module and its function."""
        sys.path.append(os.getcwd())
        module, function = name.replace("/", ".").rsplit(".", 1)
        getattr(importlib.import_module(module), function, int)()
        self._config_readers.append((os.path.abspath(name), None))

    def reader_running(self):
        return False


config_manager = ConfigManager()
