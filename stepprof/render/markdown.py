"""The report as Markdown, for an issue or a pull request."""

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.report import Report
from stepprof.render import phrases
from stepprof.render.account import DEFAULT_TOP, account_tables
from stepprof.render.phrases import OpTable
from stepprof.render.tables import escape, markdown_table

MAX_OPS = 25


def to_markdown(report: Report) -> str:
    blocks = ["# stepprof report", f"**{escape(phrases.headline(report))}**"]
    if report.steps.count > 1:
        blocks.append(f"`{phrases.sparkline(report, 60)}`")
    blocks += filter(None, [phrases.all_clear(report)])
    for number, finding in enumerate(report.findings, 1):
        blocks += _finding(number, finding, report)
    for table in account_tables(report, report.top or 3 * DEFAULT_TOP):
        rows = [[table.subject, *table.rows[0][1:]], *table.rows[1:]]
        blocks += [f"## {table.rows[0][0]}", markdown_table(rows, table.figures)]
    for ops in phrases.op_tables(report):
        blocks += [f"## {ops.title}", _op_table(ops)]
    notes = list(filter(None, [*phrases.facts(report), phrases.not_checked(report)]))
    if notes:
        blocks += ["## Notes", "\n".join(f"- {escape(note)}" for note in notes)]
    return "\n\n".join(blocks) + "\n"


def _finding(number: int, finding: Finding, report: Report) -> list[str]:
    points = [f"Cause: `{finding.cause}`", phrases.saving(finding, report).capitalize()]
    if finding.site is not None:
        source = f": {finding.site.source}" if finding.site.source else ""
        points.append(escape(f"Line: {phrases.location(finding.site)}{source}"))
    if finding.library_site is not None:
        points.append(escape(f"Inside: {phrases.location(finding.library_site)}"))
    points += [f"Evidence: {escape(finding.evidence)}", f"Fix: {escape(finding.fix)}"]
    heading = f"## {number}. {escape(phrases.title(finding, report))}"
    return [heading, "\n".join(f"- {point}" for point in points if point)]


def _op_table(ops: OpTable) -> str:
    rows = [phrases.op_cells(op) for op in ops.ops[:MAX_OPS]]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    header = [name + ops.per * (name in ("calls", "ms", "bytes")) for name in names]
    return markdown_table([header, *([row[name] for name in names] for row in rows)])
