from pathlib import Path

from tests.promises.surface import surface


def test_what_is_public_is_what_was_promised():
    """A line may be added to surface.txt, or gain an optional part. None may ever be taken away."""
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()
