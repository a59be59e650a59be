"""Many processes: which of them make one job, and which rank is at fault for each stall."""

from stepprof.analysis.ranks.jobs import Job, choose_job
from stepprof.analysis.ranks.pipeline import job_findings

__all__ = ["Job", "choose_job", "job_findings"]
