"""Puts a template, its scripts and its data into one file that can load nothing else."""

import base64
import hashlib
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from stepprof.analysis import units
from stepprof.analysis.sections.table import Form, Role
from stepprof.render import phrases
from stepprof.render.html.packing import pack

SHARED_SCRIPTS = ("page", "theme", "view", "pointer", "charts")


def render_page(template: str, scripts: list[str], data: dict[str, Any], **context: Any) -> str:
    """`context` is for the template, and `data` is for the scripts."""
    own = [_read(f"assets/{name}.js") for name in (*SHARED_SCRIPTS, *scripts)]
    library = f"/*\n{_read('vendor/uPlot.LICENSE')}*/\n{_read('vendor/uPlot.iife.min.js')}"
    script = "\n".join([library, *own])
    style = _read("vendor/uPlot.min.css") + _read("assets/page.css")
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = _environment().get_template(template)
    return page.render(
        script=Markup(script), style=Markup(style), policy=policy, data=pack(data), **context
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_clean,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(phrases=phrases, Form=Form, Role=Role)
    environment.filters.update(duration=units.duration, number=units.number)
    return environment


def _clean(value: object) -> object:
    return phrases.plain(value) if type(value) is str else value


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
