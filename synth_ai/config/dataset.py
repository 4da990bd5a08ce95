"""Loading the built-in app `dataset` from its table."""

from pathlib import Path

from synth_ai.config.presets import resolve_dataset
from synth_ai.config.settings import Table
from synth_ai.datasets.app import dataset_app
from synth_ai.datasets.asking import Asker, check_pre_rendered
from synth_ai.datasets.graders import Grader, fitting_grader
from synth_ai.datasets.loading import load_dataset
from synth_ai.targets.loading import LoadedApp


def load_dataset_app(table: Table, config_file: Path | None) -> tuple[LoadedApp, Table]:
    """The app, and the table with all that was left open filled in. It sends no request."""
    settings = resolve_dataset(table, config_file)
    dataset = load_dataset(
        settings.path,
        text_field=settings.text_field,
        answer_field=settings.answer_field,
        cluster_field=settings.cluster_field,
    )
    name = settings.grader or ("number" if settings.rel_tol else fitting_grader(dataset))
    grader = Grader(name, settings.rel_tol)
    grader.check_golds(dataset)
    if settings.pre_rendered:
        check_pre_rendered(dataset)
    asker = Asker(settings.sampling, settings.omit, settings.seed, settings.pre_rendered)
    app = LoadedApp(dataset_app(dataset, grader, asker), dataset.path, [], [])
    return app, settings.model_dump() | {"grader": name}
