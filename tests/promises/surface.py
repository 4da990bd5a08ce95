"""Lists all that is public, a line each: python -m tests.promises.surface > surface.txt

It asks only as a user can, so that no move or renaming inside the package changes a line.
"""

import contextlib
import dataclasses
import importlib
import inspect
import pkgutil
import re
import tempfile
import tomllib

import httpx
from pydantic import BaseModel

import synth_ai
from tests.promises import project
from tests.support import cli_json, run_cli

SDK = ("synth_ai.task", "synth_ai.tracing_v3")
# In these the user chooses the keys.
NAMED = {"arms", "judge", "prices", "judges", "metrics", "groups", "roles"}
FREE = {
    *("env", "env_config", "policy", "policy_config", "metadata", "extra_body", "options"),
    *("min_judge_scores", "max_judge_scores", "pass_at_k", "pass_hat_k", "warnings"),
}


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


def commands(*path):
    name, text = " ".join(("command synth-ai", *path)), run_cli(*path, "--help").stdout
    options, _, below = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    yield name
    for spellings in re.findall(r"^  (-[\w-]+(?:(?:,| /) -[\w-]+)*)", options, re.MULTILINE):
        flags = set(re.split(", | / ", spellings)) - {"-h", "--help"}
        yield from (f"{name} {flag}" for flag in flags)
    for flag, choices in re.findall(
        r"^  (?:-\w, )?(--[\w-]+) \[(\S+\|\S+)\]", options, re.MULTILINE
    ):
        yield from (f"{name} {flag} {choice}" for choice in choices.split("|"))
    for command in re.findall(r"^  (\S+)", below, re.MULTILINE):
        yield from commands(*path, command)


def hidden_flags():
    """Scripts written against 0.2.17 pass them. An unknown flag is refused before `--help` acts."""
    for flag in ("--force", "--no-force"):
        if run_cli("serve", flag, "--help", expect=None).returncode == 0:
            yield f"command synth-ai serve {flag}"


def paths(value, place, is_named=False):
    """The place of every key in a document."""
    if isinstance(value, list):
        for item in value:
            yield from paths(item, f"{place}[]")
    elif isinstance(value, dict) and is_named:
        for item in value.values():
            yield from paths(item, f"{place}.*")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{place}.{key}"
            if key not in FREE:
                yield from paths(item, f"{place}.{key}", key in NAMED)


def toml_keys(url):
    """Those that were accepted, and those that a dry run shows. `test_configs` follows them."""
    for config in project.CONFIGS:
        for table in project.dry_run(config, url):
            for path in paths(table, "eval"):
                if not path.endswith((".options", ".expected")):  # A judge's own arguments.
                    yield f"toml {path}"
    for name, text in (("filter", project.FILTER), ("suite", project.SUITE)):
        yield from (f"toml {path}" for path in paths(tomllib.loads(text)[name], name))


def presets():
    refusal = run_cli("eval", "--dataset", "sums.csv", "--task", "?", "--dry-run", expect=1).stderr
    names = re.search("Choose from (.*), name a", refusal)[1]
    yield from (f"preset {name}" for name in names.split(", "))


def json_fields():
    """The summary's. `test_stored_data` holds every command's JSON to its recorded fields."""
    yield from (f"json {path}" for path in paths(cli_json("eval", *project.ARMS), "summary"))


def result_members():
    """Of what `evaluate` and `load` give, beside the JSON's fields, which `test_scripts` holds."""
    run = synth_ai.load("arms")
    for name in ("rollouts", "calls", "raise_for_status", "to_dict", "_repr_html_"):
        yield f"python synth_ai.load().{name}{shape_of(getattr(type(run), name))}"


def routes(url):
    """A task app's. `test_routes` has the viewer's and the scoring service's."""
    for path, methods in httpx.get(f"{url}/openapi.json", trust_env=False).json()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)


def surface():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        project.write_files()
        lines = {*python_names(), *commands(), *hidden_flags(), *presets(), *json_fields()}
        lines |= {*result_members()}
        with project.served() as url:
            return sorted({*lines, *toml_keys(url), *routes(url)})


if __name__ == "__main__":
    print(*surface(), sep="\n")
