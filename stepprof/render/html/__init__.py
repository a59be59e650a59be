"""Reports and comparisons as one HTML file that works offline."""

from stepprof.render.html.comparison import comparison_to_html
from stepprof.render.html.report import to_html, to_notebook_html

__all__ = ["comparison_to_html", "to_html", "to_notebook_html"]
