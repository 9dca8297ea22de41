import gzip
import os
import pickle


class Path:
    def __init__(self, path, hash_overwrite=None):
        self.path, self.creator, self.cached = path, None, False
        self.hash_overwrite = hash_overwrite and (None, hash_overwrite)

    def get_path(self):
        return os.path.abspath(self.path)

    def join_right(self, name):
        return Path(f"{self.path}/{name}")

    def _sis_hash(self):
        return repr(self.hash_overwrite or (self.creator, self.path)).encode()


def load_job(folder):
    with gzip.open(os.path.join(folder, "job.save")) as file:
        return pickle.load(file)
