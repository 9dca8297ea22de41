"""Does with a job's folder what a Sisyphus worker does. Arguments: the folder, and the methods to call."""

import gzip
import os
import pickle
import sys

with gzip.open(os.path.join(sys.argv[1], "job.save")) as file:
    job = pickle.load(file)
job._sis_environment.modify_environment()
os.chdir(os.path.join(sys.argv[1], "work"))
for method in sys.argv[2:]:
    getattr(job, method)()
