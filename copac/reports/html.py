"""A job's report as one page that needs no network."""

import json
from html import escape
from typing import Any


def render(report: dict[str, Any]) -> str:
    text = escape(json.dumps(report, indent=2, ensure_ascii=False))
    return f'<!doctype html><meta charset="utf-8"><title>copac report</title><pre>{text}</pre>'
