"""What the use changes in the judge's answer, and that screening alone recommends nothing."""

import math

import pandas as pd
import pytest
from made_up_results import row
from made_up_risks import risk_row, risk_rows

from vtlib import InputError, recommend
from vtlib.fleet.audit.limits import Limits
from vtlib.fleet.audit.search import search_cell_nodes


def result(name, error_km=0.5, loss_km=0.3, speed=0.2, flow=0.2, overlap=0.5, **columns):
    measures = {"speed_error": speed, "flow_error": flow, "od_overlap": overlap}
    for measure, value in dict(measures).items():
        measures |= {f"{measure}_{end}": value for end in ("low", "high", "control")}
    known = {"spec": name, "n_vehicles": 40, "buyer_vehicles": 40, "zone_km": 2, "sent_share": 0.5}
    return row(name, math.nan, loss_km, error_km, **measures, **known | columns)


def advised(rows, shares=None, **options):
    """Every risk of a setting has its share, by default one that is within the limit."""
    shares = {each["mechanism"]: 0.03 for each in rows} | (shares or {})
    risks = [risk for name, share in shares.items() for risk in risk_rows(name, math.nan, share)]
    return recommend(pd.DataFrame(rows), pd.DataFrame(risks), **{"min_error_km": 0.2} | options)


def test_each_use_ranks_by_its_own_loss():
    rows = [result("a", loss_km=0.1), result("b", speed=0.25, flow=0.1), result("c", overlap=0.9)]
    assert [advised(rows, use=use).label for use in ("live", "traffic", "demand")] == [*"abc"]
    assert "keeps 90% of the pattern of trips" in str(advised(rows, use="demand"))


def test_a_release_that_is_no_better_than_history_is_called_so():
    for control, is_said in (0.2, True), (0.3, False):
        advice = advised([result("a") | {"flow_error_control": control}], use="traffic")
        assert advice.met and ("not clearly worth more" in str(advice)) == is_said


def test_a_use_loosens_no_limit():
    for use in "traffic", "demand":
        assert not advised([result("a", error_km=0.1, held_s=900)], use=use).met
        assert not advised([result("a", held_s=900)], {"a": 0.3}, use=use).met


def test_a_use_needs_its_measures_and_a_known_name():
    bare = pd.DataFrame([row("a", 5, 0.1, 0.5)])
    with pytest.raises(InputError, match="buyer_measures"):
        recommend(bare, min_error_km=0.2, use="traffic")
    with pytest.raises(InputError, match="traffic"):
        recommend(bare, min_error_km=0.2, use="trafic")


def test_held_rows_serve_no_live_service_and_silence_no_buyer():
    rows = [result("held", loss_km=0.1, flow=0.1, held_s=900), result("b")]
    assert [advised(rows, use=use).label for use in ("live", "traffic")] == ["b", "held"]
    assert "15 minutes, so it cannot serve live" in str(advised(rows[:1]))
    assert not advised([result("a", sent_share=0)], use="demand").met


def test_screening_alone_recommends_nothing_and_the_cheapest_is_attacked_first():
    rows = [result(name, loss_km=km, screened=True) for name, km in [("a", 0.2), ("b", 0.1)]]
    advice = advised(rows)
    assert not advice.met and "only screened" in str(advice)
    assert advice.judgement.next_to_attack.name == "b" and advice.judgement.to_send is None

    rows[1] = result("b", error_km=0.1, loss_km=0.1, screened=False)  # It fails.
    assert advised(rows).judgement.next_to_attack.name == "a"
    rows[0]["screened"] = False
    advice = advised(rows)
    assert advice.met and advice.label == "a" and advice.judgement.next_to_attack is None


def test_where_no_live_setting_hides_identity_the_best_against_tracking_is_named():
    rows = [result("a", 0.3), result("b", 0.6), result("c", 0.9, attack_fit="overconfident")]
    rows.append(result("d", 0.8, loss_km=2))
    shares = {"a": 0.3, "b": 0.9, "c": 0.9, "d": 0.9}
    advice = advised(rows, shares, max_loss_km=1)
    assert not advice.met and advice.label == "a"
    assert "hide who drives" in str(advice) and "Against tracking, b does best" in str(advice)
    assert advised(rows, shares, use="traffic").judgement.to_send is None
    assert "hide who drives" in str(advised(rows, shares | {"a": 0.18}))  # It may be 23%.
    assert "hide who drives" not in str(advised(rows, shares | {"a": 0.03}, min_error_km=1))


@pytest.mark.parametrize(("least", "found"), [(1, 6), (20, 25), (50, 50), (130, 200), (999, None)])
def test_the_search_finds_the_smallest_cells_that_meet_the_limits(least, found):
    asked = []

    def measured(size):
        asked.append(size)
        home = risk_row(f"cells{size}", math.nan, "home", 0.03 if size >= least else 0.4)
        return pd.DataFrame([result(f"cells{size}")]), pd.DataFrame([home])

    size, said = search_cell_nodes(lambda size: size, measured, Limits(0.2), "demand", 400)
    assert size == found and len(asked) == len(set(asked)) <= 4
    assert (f"cells{found} has the smallest" if found else "No cell size tried (50 to 400") in said
