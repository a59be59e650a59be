"""What a rank's finding means for the job. Only here is it turned into the job's finding."""

from dataclasses import dataclass, field, replace

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ranks.lineup import Lineup
from stepprof.analysis.ranks.words import name_ranks
from stepprof.recording.model import Ints


@dataclass(eq=False)
class Blame:
    found: Finding  # As the rank's own ledger gave it.
    lost_s: float | None  # What a fix would save the job.
    rank: int | None = None
    steps: list[int] | None = None  # They are given where other ranks have added some.
    remarks: list[str] = field(default_factory=list)

    def put_on(self, members: Ints, lineup: Lineup) -> None:
        """Name the rank if there is one alone."""
        ranks, count = lineup.ranks[members].tolist(), len(lineup.ranks)
        self.rank = ranks[0] if len(ranks) == 1 else None
        if len(ranks) > 1:
            everyone = "both ranks" if count == 2 else f"all {count} ranks"
            if lineup.unread is not None:
                everyone += " that were read in full"
            who = everyone if len(ranks) == count else name_ranks(ranks)
            self.remarks.append(f"It is the same on {who}.")

    def finding(self, lineup: Lineup, missing: list[int]) -> Finding:
        found, remarks, limits = self.found, list(self.remarks), self.found.lost_range_s
        if found.cause == "communication" and missing:
            remarks.append(f"Part of that may be a wait for {name_ranks(missing)}, missing here.")
        if limits is not None and found.lost_s:
            share = (self.lost_s or 0) / found.lost_s
            limits = share * limits[0], share * limits[1]
        is_late = found.cause == "unknown" and self.rank is not None and len(lineup.ranks) > 1
        is_mere_wait = replace(found, lost_s=self.lost_s).is_mere_wait
        return replace(
            found,
            cause="straggler" if is_late else found.cause,
            rank=None if is_mere_wait else self.rank,  # No rank is at fault for a mere wait.
            steps=found.steps if self.steps is None else self.steps,
            lost_s=self.lost_s,
            lost_range_s=limits,
            evidence=" ".join([found.evidence, *remarks]),
        )
