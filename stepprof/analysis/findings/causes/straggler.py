"""`straggler`: one rank is late. It claims no time, since only `ranks/` sees the other ranks."""

from stepprof.analysis.findings.cause import Cause

CAUSES = [Cause("straggler", "one rank is late")]
