"""`vtlib protect`. Imports wait until it runs, so that `--help` is quick."""

import warnings
from typing import Any

import click

from vtlib.errors import AuditWarning, InputError
from vtlib.run.options import input_path, reader_options

_INTERVAL = "At most one report in so many seconds: by default 20. With 0, every fix."


@click.command()
@click.option("--traces", metavar="PATH", multiple=True, help="GPS: file, folder, archive or glob.")
@click.option("--mechanism", "specs", metavar="SPEC", multiple=True, required=True)
@click.option("--eps", "eps_per_km", metavar="PER_KM", type=float, multiple=True)
@click.option("--roads", metavar="PATH", help="For a mechanism that works on the roads.")
@click.option("--history", metavar="PATH", multiple=True, help="Other GPS, for one that learns.")
@click.option("--interval", "interval_s", metavar="S", type=float, help=_INTERVAL)
@click.option("--send-parked", is_flag=True, default=None, help="Go on reporting while parked.")
@click.option("--seed", metavar="N", type=int, help="For tests only: it undoes the protection.")
@click.option("--out", metavar="FILE", help="The protected fixes: .csv or .parquet.")
@click.option("--key", metavar="FILE", help="Write whose each pseudonym is to this private .csv.")
@click.option("--save", metavar="FILE", help="Keep the fitted mechanism as .npz, for --mechanism.")
@reader_options
def protect(
    traces: tuple[str, ...],
    specs: tuple[str, ...],
    eps_per_km: tuple[float, ...],
    roads: str | None,
    history: tuple[str, ...],
    interval_s: float | None,
    send_parked: bool | None,
    seed: int | None,
    out: str | None,
    key: str | None,
    save: str | None,
    **reading: Any,
) -> None:
    """Apply a mechanism to GPS traces, and write only pseudonym, time, lat and lon.

    SPEC is one setting, such as 'drift(rho=0.9)+round', or a file that --save wrote. With --save,
    --traces and --out can be left out.
    """
    from vtlib.fleet.protect.files import checked_target, checked_targets
    from vtlib.fleet.protect.protector import Protector, input_files
    from vtlib.fleet.protect.whole_file import protect as apply
    from vtlib.run.places import locate

    if len(specs) > 1:
        raise InputError("Give one mechanism (--mechanism). To apply A and then B, write A+B.")
    if not (traces and out) and (traces or out or key or not save):
        raise InputError("Give the GPS to protect (--traces) and the file to write (--out).")

    def found(typed: str) -> str:
        return typed and str(locate(input_path(typed)))

    fitting: dict[str, Any] = {
        "eps_per_km": list(eps_per_km) or None,
        "roads": roads and found(roads),
        "history": list(map(found, history)) or None,
        "interval_s": interval_s,
        "send_parked": send_parked,
    }
    sources, mechanism = list(map(found, traces)), specs[0]
    with warnings.catch_warnings(action="always", category=AuditWarning):
        warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
        ready: Any = mechanism
        if save:
            inputs = input_files(mechanism, fitting["roads"], fitting["history"], sources or None)
            checked_target("save (--save)", save, (".npz",), inputs)
            checked_targets(out, key, inputs, sources, fitting["history"])
            ready, fitting = Protector(mechanism, **fitting, **reading), {}
            ready.save(save)
            click.echo(f"Saved: {save}")
        if out:
            click.echo(apply(sources, ready, out=out, key=key, seed=seed, **fitting, **reading))
            click.echo(f"Wrote: {out}" + f"\nKey, to keep to yourself: {key}" * bool(key))
