import pytest

import tlflow

mlflow = pytest.importorskip("mlflow")


@pytest.fixture
def store(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (project.folder / "store").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    project.lin([1], val=[1])


def test_mlflow_gets_the_log_in_one_run_over_a_resume(project, store):
    project.train("mlflow=true", "train.epochs=2")
    project.train("mlflow=true", "train.epochs=5", "--resume")
    client = mlflow.MlflowClient()
    [run] = client.search_runs(client.get_experiment_by_name("c").experiment_id)
    assert run.info.status == "FINISHED" and run.data.params["optimizer.name"] == "sgd"
    history = client.get_metric_history(run.info.run_id, "val_loss")
    assert [(x.step, x.value) for x in history] == [(line["step"], line["val_loss"]) for line in project.log()]


def test_a_store_that_fails_does_not_end_training(project, store):
    (project.folder / "store").write_text("no folder")
    with pytest.warns(UserWarning, match="MLflow gets no more of this run"):
        assert tlflow.train("c.yaml", ["mlflow=true"]).status == "finished"
