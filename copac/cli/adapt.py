"""The command that tunes a model at one site, with no center."""

from typing import Annotated

from typer import Exit, Option

from copac.cli.options import ONE_SITE, Given, Label, Model, Out, option_group
from copac.cli.tables import Table
from copac.common.settings.adapt import JOB_OPTIONS, SITE_OPTIONS
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.options import fields_of
from copac.common.settings.train import TrainSettings

TRAINING = fields_of(TrainSettings)
UNSEEN = fields_of(EvaluateSettings)["unseen"].option


@option_group("job", {name: TRAINING[name] for name in JOB_OPTIONS})
@option_group("site", {name: ONE_SITE[name] for name in SITE_OPTIONS})
def adapt(
    model: Model,
    file: Table,
    label: Label,
    out: Out,
    site: Given,
    job: Given,
    unseen: Annotated[bool, Option("--unseen", help=UNSEEN.help)] = False,
) -> None:
    """Tune a model on the table of a site that took no part, and certify it there.

    It needs no center, and nothing leaves the site.

    \b
    Example:
      copac adapt out/shared.json west.csv --label disease --out west
    """
    from copac import adapting
    from copac.reports.adapted import print_adapted
    from copac.reports.data import as_only_site, exit_status

    adapted = adapting.adapt(model, file, label, out=out, unseen=unseen, **site, **job)
    print_adapted(adapted.report)
    print(f"The model is {out / 'model.json'}; open {out / 'report.html'} for the full report.")
    print("Both come from the exact rows: keep them as you keep the table.")
    raise Exit(exit_status(as_only_site(adapted.report)))
