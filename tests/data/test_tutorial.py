import csv
import re
import runpy
import shlex
from pathlib import Path

import numpy as np

from tests.project import ROOT

BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def test_the_tutorial_goes_from_a_messy_csv_to_scored_rows(project):
    said = ""
    for name, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")):
        if name:
            Path(name).write_text(text, encoding="utf-8")
        elif language == "text":
            assert text in said
        elif text.startswith("python "):
            runpy.run_path(text.split()[1])
        else:
            said += project.ok(*shlex.split(text)[1:]).err
    assert "`Plan` has 1 value that training never saw" in said
    header, *rows = csv.reader(Path("scored.csv").read_text().splitlines())
    assert header == ["Customer ID", "prediction", "p_no", "p_yes"]
    assert [row[:2] for row in rows] == [["N1", "yes"], ["N2", "no"], ["N3", "no"]]
    result = project.json("eval")
    assert result["count"] == 3000 and result["auc"] > 0.95


def test_the_forecast_beats_the_last_value(project):
    path = ROOT / "configs/sea_temperature.csv"
    celsius = np.loadtxt(path, delimiter=",", skiprows=1, usecols=1)
    origins = np.arange(len(celsius) - round(0.2 * len(celsius)) - 1, len(celsius) - 3)
    future = origins[:, None] + [1, 2, 3]
    project.ok("train", ROOT / "configs/forecast.yaml")
    header, *rows = csv.reader(project.ok("predict", "--data", path).out.splitlines())
    assert header == ["month", "prediction_celsius+1", "prediction_celsius+2", "prediction_celsius+3"]
    assert len(rows) == 732 and rows[22] == ["1951-11", "", "", ""] and all(rows[23]) and all(rows[-1])
    forecasts = {
        "GRU": np.array([rows[origin][1:] for origin in origins], float),
        "last value": celsius[origins, None],
        "a year before": celsius[future - 12],
    }
    errors = {name: np.abs(forecast - celsius[future]).mean() for name, forecast in forecasts.items()}
    assert np.isclose(errors["GRU"], project.json("eval")["mae"], rtol=1e-4)
    assert errors["GRU"] < 0.5 * errors["last value"] and errors["GRU"] < errors["a year before"]
    print(*(f"{name}: {error:.2f}" for name, error in errors.items()), sep="\n")
