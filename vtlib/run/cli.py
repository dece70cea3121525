"""The `vtlib` command. Imports wait until they are needed, so that `--help` is quick."""

import codecs
import contextlib
import io
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from vtlib.core.interrupts import stop_safely
from vtlib.errors import InputError
from vtlib.run.check_command import check
from vtlib.run.options import given, input_options, reader_options, running_options
from vtlib.run.protect_command import protect

_SLATE = "[default: a few that suit the use]"
_EPS = "[default: 5, and for named mechanisms 7.5 and 10 too]"
_ATTACKS = "[default: all seven, but vehitrack only on the setting that leads]"


def _spell_out(error: Any) -> tuple[str, int]:
    """What to print for a letter that the terminal's encoding lacks."""
    letter = error.object[error.start]
    return "eps" if letter == "ε" else ascii(letter)[1:-1], error.start + 1


codecs.register_error("vtlib", _spell_out)


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        stop_safely()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it has no ε.
            sys.stdout.reconfigure(errors="vtlib")
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInput(str(error)) from None
        except OSError as error:
            if not error.filename:
                raise
            raise BadInput(f"Cannot use {error.filename}: {error.strerror}.") from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vtlib")
def main() -> None:
    """How closely can a vehicle that obfuscates its location still be tracked?"""


@contextlib.contextmanager
def _notebook_failures() -> Iterator[None]:
    """Show a notebook's failure as one message, with exit status 1."""
    from vtlib.run.kernel import NotebookError

    try:
        yield
    except NotebookError as error:
        raise click.ClickException(str(error)) from None


@main.command()
@click.argument("study")
@click.option("--only", metavar="NOTEBOOK", multiple=True, help="Such as 03_vehitrack, or 3.")
@running_options
def run(study: str, only: tuple[str, ...], pairs: tuple[str, ...], **options: Any) -> None:
    """Run the paper's notebooks. STUDY is demo, sf, rome or a YAML file.

    --only can be repeated, and keeps the other notebooks' results. Each notebook's files appear as
    it finishes. If the folder holds results of other parameters, nothing is replaced until the
    whole run has succeeded. After an interruption, repeat the command.
    """
    from vtlib.run.params import ParameterError, read_params, study_name
    from vtlib.run.runner import run_notebooks, study_file, study_notebooks
    from vtlib.run.study_params import StudyParams

    path = study_file(study)
    values = {"study": study_name(path)} | read_params(path)
    typed = given(pairs, options)
    try:
        params = StudyParams.checked(values | typed)
    except ParameterError as error:
        if typed.keys() & set(error.keys):
            raise
        raise InputError(f"{path}: {error}") from None
    with _notebook_failures():
        run_notebooks(study_notebooks(only), params)
    click.echo(f"Results: {params.out_dir}")


@main.command()
@input_options
@click.option("--use", metavar="USE", help="live, traffic or demand.  [default: live]")
@click.option("--mechanism", "mechanisms", metavar="SPEC", multiple=True, help=_SLATE)
@click.option("--eps", "eps_per_km", metavar="PER_KM", multiple=True, help=_EPS)
@click.option("--attack", "attacks", metavar="SPEC", multiple=True, help=_ATTACKS)
@click.option("--k", metavar="K", help="TransProtect's number of candidates.  [default: 10]")
@click.option("--alpha", metavar="A", help="TransProtect's weight on utility.  [default: 100]")
@click.option("--risk", "risks", metavar="NAME", multiple=True, help="Or none.  [default: all]")
@click.option("--min-error-km", metavar="KM", help="Keep the attacker this far.  [default: 0.2]")
@click.option("--max-loss-km", metavar="KM", help="The most that the service may lose.")
@click.option(
    "--max-share", metavar="[RISK=]SHARE", multiple=True, help="Of a risk.  [default: 0.2]"
)
@click.option("--no-map", is_flag=True, help="Leave out every position, time and id.")
@click.option("--send-parked", is_flag=True, default=None, help="Also report while parked.")
@click.option("--targets", "n_targets", metavar="N", help="Trips to attack.  [default: 100]")
@click.option("--seed", metavar="N", help="[default: 0]")
@reader_options
@running_options
def audit(pairs: tuple[str, ...], no_map: bool, **options: Any) -> None:
    """Measure what a fleet's reports give away, say what to send, and write report.html.

    Without traces the fleet is simulated, and without roads the city is too. --mechanism, --eps,
    --attack, --risk, --max-share and --traces can be repeated.

    It attacks 30 vehicles, or an eighth of a large fleet up to 50, or 100 for traffic and demand.
    They are no more than --targets, and never hold over a third of the trips.

    A released file is read with the traces' options or, if that fails, with their timezone alone.
    To replace them, give --set "released_options={timezone: UTC, lag_s: 900}", where lag_s is how
    late its rows are stamped.

    \b
    A SPEC is NAME, NAME(key=value, ...) or file.py:Name(key=value, ...), which runs
    that file. A list of values is a sweep, and among mechanisms A+B applies A and then B:
      --mechanism "trim(ends_km=0.2)+round(decimals=[2, 3])"
    """
    from vtlib.fleet.audit.findings import Findings
    from vtlib.run.audit_params import NOTHING, AuditParams
    from vtlib.run.runner import run_audit

    for key in ("risks", "max_share"):
        options[key] = ",".join(options[key]) if options[key] else None
    values = given(pairs, options) | ({"with_map": False} if no_map else {})
    params = AuditParams.checked(values)
    if not (params.mechanisms or params.released):
        raise InputError(NOTHING)
    with _notebook_failures():
        run_audit(params, keep_notebook=params.with_map)
    findings = Findings.load(params.out_dir)
    commands = [step.command for step in findings.conclusions.protect_steps]
    for paragraph in findings.answer():
        wrapped = textwrap.fill(paragraph, 100, subsequent_indent="  ", break_on_hyphens=False)
        click.echo(f"  {paragraph}" if paragraph in commands else wrapped)  # To be pasted whole.
    click.echo(f"Report: {params.out_dir / 'report.html'}")


@main.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=Path)
def figures(folders: tuple[Path, ...]) -> None:
    """Redraw tables, figures and reports from stored results, computing nothing.

    It needs no data or cache. An audit is judged anew, by today's rules. Given both cities'
    studies, it adds tables/both_cities to each. It runs the cells of vtlib's own notebooks, and so
    replaces a picture that you restyled in a copy. Nothing in a folder is ever run.
    """
    from vtlib.fleet.audit.findings import Findings
    from vtlib.paper.redraw import redraw

    audits = [folder for folder in folders if (folder / "parts" / "audit.parquet").exists()]
    studies = [folder for folder in folders if folder not in audits]
    written = [path for folder in audits for path in Findings.load(folder).write_pages(folder)]
    written += redraw(studies) if studies else []
    click.echo(f"Wrote {len(written)} file(s) in {', '.join(map(str, folders))}.")


@main.command()
@click.argument("folder", metavar="DIR", type=Path)
def init(folder: Path) -> None:
    """Copy the notebooks and parameter files into DIR, but never over a changed one."""
    from vtlib.run.runner import copy_shipped

    copied = copy_shipped(folder.expanduser().absolute())
    quoted = f'"{folder}"' if " " in str(folder) else folder
    click.echo(f"Copied {len(copied)} files. Open them with: jupyter lab {quoted}")


main.add_command(check)
main.add_command(protect)
