def create_aliases(jobs):
    pass


class Manager:
    """Has `jobs`, by their state."""

    def update_jobs(self):
        return self.jobs

    def run_jobs(self):
        for job in self.jobs.get("runnable", ()):
            job._sis_setup_directory()

    def print_state_overview(self):
        pass
