import copy
import gzip
import inspect
import os
import pickle

from . import global_settings as gs
from . import hash as hashing
from .job_path import Path, Variable, paths_in
from .tools import EnvironmentModifier

created_jobs = {}


def job_finished(folder):
    return any(os.path.exists(f"{folder}/{name}") for name in ("finished", "finished.tar.gz"))


class OneForEachHash(type):
    def __call__(cls, *args, **kwargs):
        call = inspect.signature(cls.__init__).bind(None, *args, **kwargs)
        call.apply_defaults()
        arguments = dict(list(call.arguments.items())[1:])
        name = f"{cls.__module__}/{cls.__name__}.{cls._sis_hash_static(arguments)}"
        if name not in created_jobs:
            job = cls.__new__(cls, name)
            args, kwargs, job._sis_kwargs = copy.deepcopy((args, kwargs, arguments))
            job._sis_id_cache, job._is_set_up = name, False
            job._sis_environment = EnvironmentModifier(gs.DEFAULT_ENVIRONMENT_SET)
            job._sis_aliases, job._sis_alias_prefixes, job._sis_output_dirs = set(), {""}, []
            job._sis_inputs = paths_in([args, kwargs])
            job.__init__(*args, **kwargs)
        return created_jobs[name]


class Job(metaclass=OneForEachHash):
    def __new__(cls, name):
        """Unpickling writes into the live job, if there is one."""
        return created_jobs.setdefault(name, object.__new__(cls))

    def __getnewargs__(self):
        return (self._sis_id_cache,)

    def __getstate__(self):
        return dict(vars(self))

    def __setstate__(self, state):
        vars(self).update(state)

    def __deepcopy__(self, _):
        return self

    @classmethod
    def hash(cls, arguments):
        return hashing.short_hash(arguments)

    @classmethod
    def _sis_hash_static(cls, arguments):
        return cls.hash(arguments)

    def output_path(self, name, directory=False):
        self._sis_output_dirs += [Path(name, self)] * directory
        return Path(name, self)

    def output_var(self, name):
        return Variable(name, self)

    def add_alias(self, name):
        self._sis_aliases.add(name)

    def get_aliases(self):
        return self._sis_aliases

    def add_input(self, path):
        if path.get_path() not in [it.get_path() for it in self._sis_inputs]:
            self._sis_inputs.append(path)

    def set_env(self, name, value):
        self._sis_environment.set_vars[name] = value

    def update(self):
        pass

    def _sis_update_possible(self):
        return type(self).update is not Job.update

    def _sis_id(self):
        return self._sis_id_cache

    def _sis_path(self, inside=None):
        return os.path.join(gs.WORK_DIR, self._sis_id_cache, *filter(None, [inside]))

    def _sis_setup(self):
        return os.path.isdir(self._sis_path())

    def _sis_setup_directory(self, force=False):
        if self._is_set_up and not force:
            return
        outputs = [path.get_path() for path in self._sis_output_dirs]
        for folder in (self._sis_path("work"), self._sis_path("output"), *outputs):
            os.makedirs(folder, exist_ok=True)
        with gzip.open(self._sis_path("job.save"), "w") as file:
            pickle.dump(self, file)
        lines = [f"INPUT: {path.get_path()}" for path in self._sis_inputs]
        lines += [f"PARAMETER: {name}: {value}" for name, value in self._sis_kwargs.items()]
        lines += [f"ALIAS: {alias}" for alias in self._sis_aliases]
        with open(self._sis_path("info"), "w") as file:
            print(*lines, sep="\n", file=file)
        self._is_set_up = True
