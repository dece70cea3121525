import numpy as np
import pandas as pd
import pytest
from made_up_results import row

import vtlib as vt


def test_results_show_their_main_columns_with_intervals_and_marks(tmp_path):
    odd = row("my_own", np.nan, 0.4, 0.3, setting="r=1", attack_fit="overconfident", aware=False)
    results = pd.DataFrame([row("laplace", 2.5, 0.2, 0.1), odd]).drop(columns="filtered_loss_km")
    text = vt.to_latex(results, tmp_path / "t.tex", group="mechanism", digits=2)
    assert text.splitlines()[2:8] == [
        r"Mechanism & $\varepsilon$ (1/km) & Setting & Attack & Loss (km) & Error (km) "
        r"& Median (km) \\",
        r"\midrule",
        r"laplace & 2.5 &  & smoother & 0.20 {\scriptsize[0.18, 0.22]} "
        r"& 0.10 {\scriptsize[0.09, 0.11]} & 0.05 \\",
        r"\midrule",
        r"my\_own$^\dagger$ & -- & r=1 & smoother, unaware & 0.40 {\scriptsize[0.36, 0.44]} "
        r"& 0.30 {\scriptsize[0.27, 0.33]} & 0.15 \\",
        r"\bottomrule",
    ]
    assert "Overconfident attacker" in text and (tmp_path / "t.tex").read_text() == text
    assert "dagger" in vt.to_latex(results, columns={"eie_km": "EIE"})


def test_a_comparison_gives_signed_percentages():
    rows = [row("laplace", e, 1 / e, 1 / e) for e in (2, 5)] + [row("mine", 1, 0.4, 0.3)]
    text = vt.to_latex(vt.compare(pd.DataFrame(rows)), caption="50% & more", label="tab:a")
    assert r"$-$25\% {\scriptsize[$-$25\%, $-$25\%]}" in text
    assert r"\caption{50\% \& more}\label{tab:a}" in text


def test_any_table_keeps_its_index_and_its_text_stays_text():
    frame = pd.DataFrame({"a_b": [r"\input{x}", "*[1]--2\n\n"], 3: [1, 2]}, index=["$", "São"])
    assert vt.to_latex(frame).splitlines()[2:6] == [
        r" & a\_b & 3 \\",
        r"\midrule",
        r"\$ & \textbackslash{}input\{x\} & 1 \\",
        r"São & {*}{[}1{]}-{}-2   & 2 \\",
    ]
    results = pd.DataFrame([row("laplace", 5, 0.2, 0.1)])
    wide = results.pivot_table(["eie_km"], "mechanism", "attack")
    assert r"mechanism & eie\_km smoother \\" in vt.to_latex(wide)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ("results.csv", {}, "not str"),
        (pd.DataFrame(), {}, "one or more columns"),
        (pd.DataFrame({"error": [1]}), {"columns": ["eror"]}, "Did you mean 'error'"),
        (pd.DataFrame({"error": [1]}), {"caption": "", "label": "}x"}, "only letters"),
    ],
)
def test_bad_input_names_its_mend(frame, options, message):
    with pytest.raises(vt.InputError, match=message):
        vt.to_latex(frame, **options)
