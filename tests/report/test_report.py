"""What a report holds for each kind of task."""

import re
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tlflow
from tests import jobs
from tlflow.report.course import Course


def report(project, *runs):
    project.ok("report", *runs, "-o", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "Not available" not in page and "nan" not in re.sub(r'src="[^"]*"', "", page)
    return page, re.findall(r"<figcaption>([^<]+)</figcaption>", page)


def test_a_classifier(project):
    jobs.churn(project)
    project.train("data.val=new.csv")
    page, charts = report(project)
    assert charts[:4] == ["ROC", "precision and recall", "calibration", "loss"] and "learning rate" not in charts
    frame, p = pd.read_csv("new.csv"), tlflow.load().predict("new.csv")["p_churned"]
    assert f"churned: AUC {roc_auc_score(frame.status == 'churned', p):.3f}" in page
    worst = frame.customer_id[abs(p - (frame.status == "churned")).sort_values(ascending=False).index[:12]]
    assert re.findall(r"<td>(C1\d+)</td>", page) == worst.tolist()
    assert re.search(r"Column importance.*?<td>(\w+)</td>", page)[1] == "tenure"


def test_a_regression_and_a_comparison(project):
    jobs.churn(project)
    settings = "data.target=tenure", "loss=mse", "threshold=null", "data.positive=null"
    runs = [project.train(*settings, f"optimizer.lr={rate}")["run"] for rate in (1e-5, 0.03, 1e-3)]
    assert report(project)[1] == ["tenure: predicted against true", "loss"]
    page, charts = report(project, *runs)
    assert re.findall(r"<tr><td>(c[-\d]*)</td>", page) == ["c-2", "c-3", "c"]
    assert charts == ["val_loss", "train_loss", "val_loss by optimizer.lr"]


def test_a_sweep(project):
    jobs.churn(project)
    project.ok("sweep", "c.yaml", "optimizer.lr=0.001,0.1", "--trials", 2, "--jobs", 1)
    page, charts = report(project)
    assert page.count("<td>trial-00") == 2 and "The best trial" in page and "ROC" in charts


def test_a_forecast(project):
    jobs.sales(project)
    project.train("train.steps=20")
    page, charts = report(project)
    assert charts[:3] == ["sales of north", "sales of south", "MAE by horizon"]
    assert page.count("<polygon") == 2 and "naive mae" in page and ">2024-0" in page


def test_masks(project):
    jobs.scenes(project)
    project.train("train.steps=1", "optimizer.lr=1e-9")
    page, _ = report(project)
    assert page.count('src="data:image/png') == 6 and "of the pixels are wrong" in page


def test_the_course_of_a_run_hides_no_evaluation(project):
    project.lin([1, 1], val=[0.5])
    course = Course()

    class Watcher(tlflow.Observer):
        def update(self, status):
            course.add(status)

    run = tlflow.train("c.yaml", ["train.epochs=9"], observer=Watcher())
    assert dict(course.validation) == pytest.approx({line["step"]: line["val_loss"] for line in run.log()})
    assert course.best.endswith("at step 3; the last 6 evaluations were no better")
