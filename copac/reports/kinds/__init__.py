"""How each kind of job is shown: a file here, and a template in `page/`."""

from collections.abc import Mapping
from typing import Any

from copac.common import pb
from copac.common.plugins import import_all


class Presentation:
    """What a kind of job adds to the parts that every report has."""

    template = "frame.html"

    def data(self, report: pb.Report) -> dict[str, Any]:
        """Returns more keys for `report.json`."""
        return {}

    def site_data(self, site: pb.SiteReport, report: pb.Report) -> dict[str, Any]:
        """Returns more keys for a site's entry there."""
        return {}

    def show(self, report: dict[str, Any]) -> None:
        """Prints the findings, which the remarks and the traffic follow."""

    def show_own(self, report: dict[str, Any], site_reports: Mapping[str, Any]) -> None:
        """Prints what the sites' own reports of a local job add to the findings."""

    def view(self, report: dict[str, Any]) -> dict[str, Any]:
        """Returns more variables for the template."""
        return {}

    def files(self, report: dict[str, Any]) -> dict[str, str]:
        """Returns more files for `--out`, by name."""
        return {}


PRESENTATIONS: dict[str, Presentation] = {}


def presentation(kind: str) -> Presentation:
    import_all(__name__)
    return PRESENTATIONS.get(kind, Presentation())
