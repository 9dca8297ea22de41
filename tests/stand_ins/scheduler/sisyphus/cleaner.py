import os


def search_for_unused(job_dirs):
    return {os.path.join("work", name) for name in os.listdir("work")} - set(job_dirs)
