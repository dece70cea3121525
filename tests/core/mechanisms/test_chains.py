import numpy as np
import pytest

import vtlib as vt
from vtlib.core.mechanisms.spec import mechanisms_of


def one(spec, eps_per_km=5):
    [mechanism] = mechanisms_of(spec, eps_per_km)
    return mechanism


def bare(fixes):
    return fixes[["time", "lat", "lon"]]


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ("laplace+round", "proved"),
        ("laplace+coarse+split+pseudonym(per='day')", "proved"),
        ("none+offset(per='vehicle')+split+laplace", "proved"),
        ("less-often+laplace", "proved"),
        ("decoy+less-often+paper-laplace", "proved"),
        ("trim+round", "violated"),
        ("less-often+less-often", "violated"),
        ("round+laplace", "violated"),  # It stretches distances.
        ("trim+laplace", "violated"),  # Its silences depend on the truth,
        ("laplace+trim", "violated"),  # wherever it stands.
        ("laplace+pseudonym", "violated"),
        ("laplace+offset", "unknown"),
        ("laplace+less-often+round", "unknown"),
        ("coarse+laplace", "unknown"),
        ("decoy+round", "unknown"),
        ("paper-laplace+laplace", "unknown"),
        ("paper-laplace+none", "violated"),
    ],
)
def test_a_chain_states_what_is_left_of_the_guarantee(fleet, spec, status):
    guarantee = one(spec).fit(fleet[0]).guarantee()
    assert guarantee.status == status
    assert status != "proved" or guarantee.eps_per_km == 5


def test_a_users_link_voids_the_guarantee_and_the_cache(fleet):
    class Truthful(vt.Laplace):
        def obfuscate(self, trips, rng=None):
            return trips

    laplace = vt.Laplace(eps_per_km=5)
    for chain in laplace + bare, bare + laplace, Truthful(eps_per_km=5) + "less-often":
        assert chain.fit(fleet[0]).guarantee().status == "unknown"
        assert chain.modules() is None
    assert laplace._history is None
    assert "vtlib.defences.grids" in (laplace + "round").modules()


def test_settings_are_flat_and_tell_chains_apart():
    chain = one("cell(size_km=1)+coarse+round(decimals=4)+round+laplace")
    assert chain.settings() == {
        **{"cell_size_km": 1, "coarse_size_km": 2, "round_1_decimals": 4, "round_2_decimals": 3},
        "eps_per_km": 5,
    }
    assert (one("trim") + one("round") + "none").identity() == one("trim+round+none").identity()
    assert one("trim+round").identity() != one("trim+round(decimals=2)").identity()


def test_pseudonyms_pass_a_link_that_drops_the_column(fleet):
    history, targets = fleet
    alone, chain = one("pseudonym"), one("pseudonym") + bare + vt.Laplace(eps_per_km=5)
    counts = [len(m.fit(history).release(targets, 0).key) for m in (alone, chain)]
    assert counts[0] == counts[1] > targets.n_vehicles


@pytest.mark.parametrize("spec", ["less-often+laplace", "laplace+less-often"])
def test_node_links_stay_on_slots_with_their_silences_and_exact_likelihood(fleet, spec):
    history, targets = fleet
    chain = one(spec).fit(history)
    reports = chain.obfuscate(targets, 0)
    assert reports.placed_km is None and (reports.sent == (targets.step % 3 == 0)).all()
    assert (reports.node == np.roll(reports.node, 1))[~reports.sent].all()
    streamed = list(map(chain.start(0), targets[0].node.tolist()))
    assert streamed == [streamed[i - i % 3] for i in range(len(streamed))]
    found, plain = chain.likelihood(reports), one("laplace").fit(history).likelihood(reports)
    assert found.exact
    for slot in range(12):
        assert found.at(slot)[1].tolist() == plain.at(slot)[1].tolist() * int(reports.sent[slot])
