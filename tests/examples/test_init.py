import pytest

from tests.support import run_cli, strict_json

FILES = ["eval.toml", "sentiment_app.py", "sentiment_judges.py"]


def test_what_init_writes_runs_at_once(tmp_path):
    folder = tmp_path / "my evals" / "first"
    assert f"cd '{folder}' && synth-ai eval" in run_cli("init", folder).stdout
    assert sorted(path.name for path in folder.iterdir()) == FILES

    (arm,) = strict_json(run_cli("eval", "--json", cwd=folder).stdout)["arms"]
    assert (arm["model"], arm["scored"]) == ("keyword-baseline", 10)
    # The keywords get the six plain reviews. Of the tricky four, one is a near miss.
    assert arm["official"]["mean"] == pytest.approx(0.6)
    assert arm["judges"]["closeness"]["mean"] == pytest.approx(0.65)


def test_init_writes_nothing_where_it_would_overwrite(tmp_path):
    (tmp_path / "eval.toml").write_text("mine")
    assert "already has eval.toml" in run_cli("init", expect=1).stderr
    assert "is a file" in run_cli("init", "eval.toml", expect=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
