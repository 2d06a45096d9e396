"""Three small jobs that people bring: churn, a forecast and masks. Their models compile quickly."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.project import ROOT

LINEAR = ROOT / "tests/infer/linear.tl"
PIXELS = ROOT / "tests/data/pixelwise.tl"


def customers(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2019-12-25") + pd.to_timedelta(rng.integers(0, 1600, rows), "D")
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{seed}{row:04}" for row in range(rows)],
            "tenure": rng.integers(0, 72, rows),
            "monthly": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(70, 25, rows).round(2)),
            "plan": rng.choice(["Basic", "Pro", "Café"], rows),
            "signup": days.strftime("%Y-%m-%d"),
        }
    )
    risk = -1 - 0.06 * (frame.tenure - 30) + (frame.plan == "Basic") + rng.logistic(size=rows)
    return frame.assign(status=np.where(risk > 0, "churned", "stayed"))


def churn_config(train="churn.csv", **sections):
    return {
        "model": {"source": str(LINEAR), "args": {"inputs": "$features", "outputs": "$outputs"}},
        "data": {"train": train, "target": "status", "positive": "churned", "val": "30%"},
        "threshold": "f1",
        "optimizer": {"lr": 0.05},
        "train": {"steps": 40, "batch_size": 32},
        **sections,
    }


def churn(project):
    customers().to_csv("churn.csv", index=False)
    customers(40, seed=1).to_csv("new.csv", index=False)
    project.configure(None, **churn_config())


def sales(project, days=120):
    """Two shops, whose sales follow the week and a promotion. The last three days have no sales yet."""
    rng = np.random.default_rng(0)
    frame = pd.concat(
        pd.DataFrame({"day": pd.date_range("2024-01-01", periods=days), "shop": shop, "level": level})
        for shop, level in (("north", 100), ("south", 60))
    )
    frame["promo"] = (rng.random(len(frame)) < 0.3).astype(int)
    week = 10 * np.sin(frame.index * 2 * np.pi / 7)
    frame["sales"] = (frame.pop("level") + week + 40 * frame.promo + rng.normal(0, 2, len(frame))).round(1)
    frame.loc[frame.index >= days - 3, "sales"] = np.nan
    frame.to_csv("sales.csv", index=False)
    data = {"train": "sales.csv", "time": "day", "group": "shop", "target": "sales", "context": 7, "horizon": 3}
    project.configure(
        None,
        model={
            "source": str(ROOT / "models/gru.tl"),
            "args": {"inputs": "$features", "hidden": 16, "outputs": "$outputs"},
        },
        data=data | {"future": ["promo"], "val": 0.25},
        loss="quantile",
        metrics=["mae", "coverage"],
        optimizer={"lr": 0.02},
        schedule="cosine",
        train={"steps": 400, "batch_size": 32},
    )
    return frame.reset_index(drop=True)


def scenes(project, paint=lambda labels: Image.fromarray(np.uint8(labels * 127)), count=10):
    """Images of 12 by 8 whose red, green and blue blocks are the classes. Returns their maps of class numbers."""
    rng = np.random.default_rng(0)
    maps = rng.integers(3, size=(count, 2, 3)).repeat(4, 1).repeat(4, 2)
    for folder in ("images", "masks"):
        Path("scenes", folder).mkdir(parents=True, exist_ok=True)
    for number, labels in enumerate(maps):
        Image.fromarray(np.uint8(np.eye(3)[labels] * 255)).save(f"scenes/images/{number}.png")
        paint(labels).save(f"scenes/masks/{number}_mask.png")
    project.configure(
        None,
        model={"source": str(PIXELS), "args": {"channels": "$channels", "outputs": "$outputs"}},
        data={"train": "scenes", "val": 0.2, "image": {"size": [4, 6], "filter": "nearest"}},
        metrics=["iou"],
        optimizer={"lr": 0.3},
        train={"steps": 30, "batch_size": 4},
    )
    return maps
