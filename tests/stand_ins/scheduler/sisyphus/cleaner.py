import os

from .toolkit import sis_graph

DIR_IN_GRAPH, JOB_STILL_NEEDED = -4, -2


def list_all_graph_directories():
    jobs = [job._sis_path() for job in sis_graph.jobs()]
    above = dict.fromkeys(map(os.path.dirname, jobs), DIR_IN_GRAPH)
    return {**above, **dict.fromkeys(jobs, JOB_STILL_NEEDED)}


def search_for_unused(job_dirs, current="work"):
    paths = {os.path.join(current, name) for name in os.listdir(current)}
    below = [search_for_unused(job_dirs, it) for it in paths if job_dirs.get(it) == DIR_IN_GRAPH]
    return paths.difference(job_dirs).union(*below)
