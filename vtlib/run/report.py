"""What an audit found, in words, tables and pictures, and as one self-contained page."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vtlib.evaluation.frontier import cheapest, strongest
from vtlib.evaluation.results import read_results, write_part
from vtlib.plot.audit import attack_chart
from vtlib.plot.frontiers import frontier_chart
from vtlib.plot.maps import streets_km, trip_map, window_around
from vtlib.plot.style import png
from vtlib.roads.geo import haversine_km, to_plane_km
from vtlib.store import FORMAT_VERSION, Arrays, atomic, load_arrays, pack, save_arrays, unpack

if TYPE_CHECKING:
    from vtlib.run.scene import Scene

MAP_SLOTS = 40  # More would hide the streets.
FEW_VEHICLES = 10  # Below this, a bootstrap over vehicles gives intervals that are too narrow.
_PAIR = ["mechanism", "eps_per_km"]


def distance(km: float) -> str:
    return f"{km:,.2f} km" if km >= 0.9995 else f"{1000 * km:.0f} m"


def _span(row: Any, name: str) -> str:
    """A mean with its interval."""
    mean, low, high = (row[f"{name}{part}_km"] for part in ("", "_low", "_high"))
    return distance(mean) + ("" if np.isnan(low) else f" ({distance(low)} to {distance(high)})")


def _setting(row: Any) -> str:
    return f"{row['mechanism']} at ε = {row['eps_per_km']:g} per km"


def _attack(row: Any) -> str:
    return str(row["attack"]) + ("" if row["aware"] else ", unaware")


def _error_km(tracks: pd.DataFrame, kind: str) -> pd.Series:
    places = (tracks[f"{who}_{axis}"] for who in ("true", kind) for axis in ("lat", "lon"))
    return pd.Series(np.asarray(haversine_km(*places)), tracks.index)


def _by_setting(results: pd.DataFrame) -> pd.DataFrame:
    """The strongest attack on each setting, in the order asked for."""
    return results[_PAIR].drop_duplicates().merge(strongest(results), on=_PAIR)


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """All that the report shows. It holds no vehicle id, and positions only for one map."""

    results: pd.DataFrame
    facts: dict[str, Any]
    trip: Arrays  # Streets, and one trip's true, reported and estimated places, in km.

    @classmethod
    def of(
        cls, scene: "Scene", results: pd.DataFrame, tracks: pd.DataFrame, *, min_error_km: float
    ) -> Self:
        shifts = _error_km(tracks, "reported").groupby([tracks[key] for key in _PAIR]).mean()
        shift = shifts.rename("report_error_km").reset_index().astype({"mechanism": str})
        results = results.assign(region=scene.region).merge(shift, on=_PAIR, how="left")
        facts = {
            "label": scene.label,
            "region": scene.region,
            "simulated_fleet": scene.simulated,
            "simulated_roads": scene.roads.simulated,
            "min_error_km": min_error_km,
            "n_nodes": scene.roads.n_nodes,
            "n_edges": scene.roads.n_edges,
            "interpolated_share": float(1 - scene.targets.near_fix.mean()),
            "parts": scene.summary().to_dict("index"),
            "dropped": scene.dropped.to_dict("records"),
        }
        return cls(results, facts, _typical_trip(scene, _by_setting(results).iloc[0], tracks))

    def save(self, out: Path) -> None:
        write_part(out, "audit", self.results)
        save_arrays(out / "parts" / "audit.npz", "audit", self.trip | {"facts": pack(self.facts)})

    @classmethod
    def load(cls, out: Path) -> Self:
        arrays = load_arrays(out / "parts" / "audit.npz", "audit")
        return cls(read_results(out), unpack(arrays.pop("facts")), arrays)

    def answer(self) -> list[str]:
        """The result for the first setting, then the cheapest setting that is private enough."""
        row = _by_setting(self.results).iloc[0]
        whose = "On a simulated fleet, with" if self.facts["simulated_fleet"] else "With"
        return [
            f"{whose} {_setting(row)}, a report is {distance(row['report_error_km'])} from the "
            "vehicle on average.",
            f"The best attack tried ({_attack(row)}) gets within {distance(row['eie_km'])} on "
            f"average, and within 100 m for {row['within_100m']:.0%} of the reports.",
            f"The service's estimate of a driving distance is off by "
            f"{distance(row['utility_loss_km'])} on average.",
            self.advice(),
        ]

    def advice(self) -> str:
        front, wanted_km = strongest(self.results), self.facts["min_error_km"]
        goal = f"keeps every attack at least {distance(wanted_km)} away on average"
        if (row := cheapest(front, wanted_km)) is None:
            row = front.iloc[int(np.argmax(front["eie_km"]))]
            return (
                f"No tried setting {goal}. The nearest is {_setting(row)}, with "
                f"{distance(row['eie_km'])}: try a smaller ε or another mechanism."
            )
        doubt = " Its interval reaches below that distance." * bool(row["eie_low_km"] < wanted_km)
        return (
            f"The cheapest tried setting that {goal} is {_setting(row)}: an error of "
            f"{distance(row['eie_km'])} for a loss of {distance(row['utility_loss_km'])}, with its "
            f"guarantee {row['guarantee']}.{doubt}"
        )

    def settings_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "Mechanism": row["mechanism"],
                "ε per km": f"{row['eps_per_km']:g}",
                "Reports are off by": distance(row["report_error_km"]),
                "Best attack": _attack(row),
                "Its mean error": _span(row, "eie"),
                "Within 100 m": f"{row['within_100m']:.0%}",
                "Service's loss": _span(row, "utility_loss"),
            }
            for row in _by_setting(self.results).to_dict("records")
        )

    def attacks_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "Mechanism": row["mechanism"],
                "ε per km": f"{row['eps_per_km']:g}",
                "Attack": _attack(row),
                "Mean error": _span(row, "eie"),
                "Median": distance(row["median_km"]),
                "90th percentile": distance(row["p90_km"]),
                "Within 100 m": f"{row['within_100m']:.0%}",
            }
            for row in self.results[self.results["subset"] == "all"].to_dict("records")
        )

    def guarantee_table(self) -> pd.DataFrame:
        """Settings with the same status for the same reason share a row."""
        keys = ["mechanism", "guarantee", "guarantee_reason"]
        return pd.DataFrame(
            {
                "Mechanism": mechanism,
                "ε per km": ", ".join(f"{eps:g}" for eps in rows["eps_per_km"]),
                "Guarantee": status,
                "How it is known": reason,
            }
            for (mechanism, status, reason), rows in _by_setting(self.results).groupby(
                keys, sort=False, dropna=False
            )
        )

    def attack_chart(self) -> Figure:
        return attack_chart(self.results, title=self.facts["label"])

    def frontier_chart(self) -> Figure:
        wanted_km, label = self.facts["min_error_km"], self.facts["label"]
        return frontier_chart(strongest(self.results), min_error_km=wanted_km, title=label)

    def trip_map(self) -> Figure:
        row = _by_setting(self.results).iloc[0]
        title = f"{self.facts['label']}: {_setting(row)}, against {_attack(row)}"
        layers = (self.trip[name] for name in ("streets", "true", "reported", "estimated"))
        return trip_map(*layers, title=title)

    def write_report(self, out: Path) -> Path:
        """Write report.html, which loads nothing from anywhere."""
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        templates.filters["count"] = "{:,}".format
        templates.filters["picture"] = lambda figure: base64.b64encode(png(figure)).decode()
        near = self.results[self.results["subset"] == "near_fix"]
        first = _by_setting(self.results).iloc[0]
        near = _rows_like(near, first)
        page = templates.get_template("report.html.jinja").render(
            findings=self,
            **self.facts,
            interval_s=f"{first['interval_s']:g}",
            attacks=set(self.results["attack"]),
            any_unaware=not self.results["aware"].all(),
            near_fix=distance(near["eie_km"].iloc[0]) if len(near) else None,
            overall=distance(first["eie_km"]),
            few_vehicles=self.facts["parts"]["targets"]["vehicles"] < FEW_VEHICLES,
            map_slots=MAP_SLOTS,
            format_version=FORMAT_VERSION,
        )
        with atomic(out / "report.html") as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")
        return out / "report.html"


def _rows_like(frame: pd.DataFrame, row: pd.Series) -> pd.DataFrame:
    keys = [*_PAIR, "attack", "aware"]
    return frame[np.logical_and.reduce([frame[key] == row[key] for key in keys])]


def _typical_trip(scene: "Scene", best: pd.Series, tracks: pd.DataFrame) -> Arrays:
    """Among the longer half of the trips, the one with this attack's median error."""
    rows = _rows_like(tracks, best).groupby("trip").head(MAP_SLOTS)
    trips = _error_km(rows, "estimated").groupby(rows["trip"]).agg(["mean", "size"])
    longer = trips[trips["size"] >= trips["size"].median()].sort_values("mean", kind="stable")
    rows = rows[rows["trip"] == longer.index[len(longer) // 2]]
    places = {
        kind: to_plane_km(scene.roads.centre, *rows[[f"{kind}_lat", f"{kind}_lon"]].to_numpy().T)
        for kind in ("true", "reported", "estimated")
    }
    window = window_around(np.concatenate(list(places.values())))
    return places | {"streets": streets_km(scene.roads, window)}
