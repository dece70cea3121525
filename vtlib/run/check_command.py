"""`vtlib check`. Imports wait until it runs, so that `--help` is quick."""

from typing import Any

import click

from vtlib.errors import InputError
from vtlib.run.options import given, input_options, reader_options


@click.command()
@input_options
@reader_options
@click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Set any parameter.")
def check(pairs: tuple[str, ...], **options: Any) -> None:
    """Show how an audit would read these files, and which risks they can show.

    It runs no attack, and exits with 2 if an audit would refuse the files.

    It prints what each column was read as, what was repaired or left out, how well a sample of
    50,000 fixes fits the roads, and whether a released file pairs up with the traces.
    """
    from vtlib.run.audit_params import AuditParams
    from vtlib.run.check import check_inputs

    values = given(pairs, options)
    if not values.keys() & {"roads", "place", "traces", "released", "download_radius_km"}:
        raise InputError("Give the roads (--roads) and the traces (--traces) to check.")
    check_inputs(AuditParams.checked(values | {"mechanisms": []}), click.echo)
