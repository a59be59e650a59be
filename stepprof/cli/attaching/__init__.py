"""The attacher's side of `stepprof attach`. `capture/attachment.py` is the job's."""
