import re
from pathlib import Path

from tests.promises.surface import surface


def test_what_is_public_is_what_was_promised():
    """A line may be added to surface.txt, or gain an optional part. None may ever be taken away."""
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_the_promises_name_no_internal_module():
    source = "".join(file.read_text() for file in Path(__file__).parent.glob("*.py"))
    assert set(re.findall(r"synth_ai\.(\w+)", source)) <= {"task", "tracing_v3", "db", "load"}
