"""Runs one package's evaluator, as `python evaluator_host.py EVALUATOR MARKER`.

The interpreter is the operator's choice, so this script needs only Python 3.7 and its standard
library. It keeps the real stdout for the result, and sends all that is printed to stderr.
"""

import importlib.util
import json
import os
import sys
import threading
import traceback

EXIT_GRACE_SECONDS = 5


def evaluate(path: str) -> str:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no evaluator at {path}")
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location("evaluator", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # Dataclasses and pickle look a module up by its name.
    spec.loader.exec_module(module)
    entry = getattr(module, "run_evaluation", None) or getattr(module, "main", None)
    if entry is None:
        raise AttributeError("the evaluator defines neither run_evaluation() nor main()")
    result = entry()
    return json.dumps({"result": result if isinstance(result, dict) else {}})


def main() -> None:
    path, marker = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    channel = os.dup(1)
    os.dup2(2, 1)
    try:
        report = evaluate(path)
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}"
        report = json.dumps({"error": cause[:2000], "traceback": traceback.format_exc()[-8000:]})
    with open(channel, "w", encoding="ascii", closefd=False) as stream:
        stream.write(f"{marker}{report}{marker}")
    # Exit handlers get a moment, but a thread that was left running does not hold up the reply.
    timer = threading.Timer(EXIT_GRACE_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


if __name__ == "__main__":
    main()
