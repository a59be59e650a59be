"""The report as Markdown, for an issue or a pull request."""

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.report import Report
from stepprof.analysis.sections.section import Size, Suggestion
from stepprof.analysis.sections.table import Form, Table
from stepprof.render import phrases
from stepprof.render.sparkline import sparkline
from stepprof.render.tables import escape, markdown_table, numeric_columns, row_texts


def to_markdown(report: Report) -> str:
    leading = [*phrases.alarms(report), phrases.headline(report)]
    blocks = ["# stepprof report", *(f"**{escape(each)}**" for each in leading)]
    blocks += map(escape, filter(None, [*phrases.opening(report), phrases.extent(report)]))
    if report.steps.count > 1:
        blocks.append(f"`{sparkline(report, 60)}`")
    blocks += filter(None, [phrases.all_clear(report)])
    for number, finding in enumerate(report.findings, 1):
        blocks += _finding(number, finding, report)
    for suggestion in report.worth_trying:
        blocks += _suggestion(suggestion)
    for table in report.tables(Size.DOCUMENT):
        blocks += _table(table)
    if notes := phrases.notes(report):
        blocks += ["## Notes", "\n".join(f"- {escape(note)}" for note in notes)]
    return "\n\n".join(blocks) + "\n"


def _finding(number: int, finding: Finding, report: Report) -> list[str]:
    points = [phrases.saving(finding, report).capitalize()]
    if finding.site is not None:
        source = f": {finding.site.source}" if finding.site.source else ""
        points.append(escape(f"Line: {phrases.location(finding.site)}{source}"))
    if finding.library_site is not None:
        points.append(escape(f"Inside: {phrases.location(finding.library_site)}"))
    points += [f"Evidence: {escape(finding.evidence)}", f"Fix: {escape(finding.fix)}"]
    heading = f"## {number}. {escape(phrases.title(finding, report))}"
    return [heading, "\n".join(f"- {point}" for point in points if point)]


def _suggestion(suggestion: Suggestion) -> list[str]:
    points = [phrases.most_saved(suggestion).capitalize()]
    if suggestion.site is not None:
        points.append(f"Line: {phrases.location(suggestion.site)}")
    points += [f"Evidence: {suggestion.evidence}", f"Try: {suggestion.fix}"]
    heading = f"## Worth trying: {escape(suggestion.change)}"
    return [heading, "\n".join(f"- {escape(point)}" for point in points)]


def _table(table: Table) -> list[str]:
    rows = [[column.heading for column in table.columns], *row_texts(table)]
    right = [] if table.form is Form.LIST else numeric_columns(table)
    blocks = [f"## {escape(table.title)}", markdown_table(rows, right)]
    if table.left_out:
        blocks.append(f"{table.left_out} more are in the JSON report.")
    return [*blocks, escape(table.caption)] if table.caption else blocks
