"""Lists all that is public, a line each: python -m tests.promises.surface > surface.txt"""

import dataclasses
import importlib
import inspect
import pkgutil

import click
from pydantic import BaseModel

import synth_ai
from docs.generate_commands import contexts
from synth_ai.config.layers import KNOWN_KEYS
from synth_ai.config.settings import ArmSettings, JudgeSettings, Price, RaySettings
from synth_ai.datasets.settings import PRESETS, DatasetSettings
from synth_ai.export.filter_settings import FilterSettings
from synth_ai.report import model
from synth_ai.task import create_task_app

SDK = ("synth_ai.task", "synth_ai.tracing_v3")


def python_names():
    modules = [synth_ai, *map(importlib.import_module, SDK)]
    for package in modules[1:]:
        inner = (each.name for each in pkgutil.iter_modules(package.__path__))
        modules += [
            importlib.import_module(f"{package.__name__}.{name}")
            for name in inner
            if not name.startswith("_")
        ]
    for module in modules:
        for name in getattr(module, "__all__", None) or defined_in(module):
            # A package's own exports are described once, in the modules that they come from.
            shape = "" if module.__name__ in SDK else shape_of(getattr(module, name))
            yield f"python {module.__name__}.{name}{shape}"


def defined_in(module):
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]


def shape_of(value):
    """A function's parameters, or a class's fields and own methods."""
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        bare = [
            each.replace(annotation=each.empty, default=each.default is each.empty and each.empty)
            for each in parameters
        ]
        return str(inspect.Signature(bare)).replace("=False", "=")
    if not inspect.isclass(value):
        return ""
    if issubclass(value, BaseModel):
        fields = list(value.model_fields)
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
    else:
        fields = [f"__init__{shape_of(value.__init__)}"] if "__init__" in vars(value) else []
    members = [
        f"{name}{shape_of(member)}"
        for name, member in vars(value).items()
        if not name.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property))
        and name not in fields
        and name != "model_post_init"
    ]
    return f": {' '.join(fields + members)}".rstrip(": ")


def flags():
    for context in contexts():
        yield f"command {context.command_path}"
        for parameter in context.command.params:
            if isinstance(parameter, click.Option):
                for flag in parameter.opts + parameter.secondary_opts:
                    yield f"command {context.command_path} {flag}"


def toml_keys():
    tables = {
        "eval": KNOWN_KEYS,
        "eval.arms.*": ArmSettings.model_fields,
        "eval.dataset": DatasetSettings.model_fields,
        "eval.judge.*": JudgeSettings.model_fields.keys() - {"options"} | {"function"},
        "eval.prices.*": Price.model_fields,
        "eval.ray": RaySettings.model_fields,
        "filter": FilterSettings.model_fields,
    }
    yield from (f"toml {table}.{key}" for table, keys in tables.items() for key in keys)
    yield from (f"preset {name}" for name in PRESETS)


def json_fields():
    """The summary's. `test_stored_data` holds every command's JSON to its recorded fields."""
    for name in defined_in(model):
        if dataclasses.is_dataclass(part := getattr(model, name)):
            yield from (f"json {name}.{field.name}" for field in dataclasses.fields(part))


def routes():
    any_app = synth_ai.task_app("any", tasks=[1])(lambda task, policy: 1)
    app = create_task_app(any_app.task_app_config)
    for path, methods in app.openapi()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)


def surface():
    return sorted({*python_names(), *flags(), *toml_keys(), *json_fields(), *routes()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
