from .job import Job, job_finished

__all__ = ["Job", "Graph", "Output", "Report"]


class Report:
    def __init__(self, name, paths):
        self._output_path, self.required_full_list = name, paths

    def is_done(self):
        creators = [path.creator for path in self.required_full_list if path.creator]
        return all(job_finished(job._sis_path()) for job in creators)


class Output(Report):
    def __init__(self, name, path):
        super().__init__(name, [path])
        self._sis_path = path


class Graph:
    def __init__(self):
        self.targets = []

    @property
    def active_targets(self):
        return [target for target in self.targets if not target.is_done()]

    def jobs(self, past_finished=True):
        found = {}
        waiting = [path for target in self.targets for path in target.required_full_list]
        for path in waiting:
            job = path.creator
            if job and job._sis_id() not in found:
                if past_finished or not job_finished(job._sis_path()):
                    found[job._sis_id()] = job
                    if is_ready(job):
                        job.update()
                    waiting += job._sis_inputs
        return list(found.values())


def is_ready(job):
    return all(job_finished(path.creator._sis_path()) for path in job._sis_inputs if path.creator)
