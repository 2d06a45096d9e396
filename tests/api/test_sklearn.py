import pickle

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests import jobs
from tlflow.sklearn import TableClassifier, TableRegressor

pytestmark = pytest.mark.usefixtures("project")

SMALL = {"model.args.width": 16, "model.args.depth": 1}


def test_a_pipeline_on_a_raw_frame():
    frame, new = jobs.customers(2000), jobs.customers(200, seed=1)
    chosen = make_column_transformer(("drop", ["customer_id", "status"]), remainder="passthrough")
    pipeline = make_pipeline(chosen.set_output(transform="pandas"), TableClassifier(200, SMALL))
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(frame, frame.status)))
    assert pipeline.classes_.tolist() == ["churned", "stayed"]
    best_possible = roc_auc_score(new.status, 0.06 * new.tenure - (new.plan == "Basic"))
    assert roc_auc_score(new.status, pipeline.predict_proba(new)[:, 1]) > best_possible - 0.05
    assert (pipeline.classes_[pipeline.predict_proba(new).argmax(1)] == pipeline.predict(new)).all()


@pytest.mark.slow
def test_cross_validation_in_several_processes():
    x = np.random.default_rng(0).standard_normal((200, 3))
    pipeline = make_pipeline(StandardScaler(), TableRegressor(300, SMALL))
    assert cross_val_score(pipeline, x, 50 + 9 * x[:, 0] - x[:, 1] ** 2, cv=2, n_jobs=2).min() > 0.9


@pytest.mark.slow
@parametrize_with_checks([TableClassifier(), TableRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
