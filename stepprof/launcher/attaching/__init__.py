"""The attacher's side of `stepprof attach`. `capture/control/attachment.py` is the job's."""
