"""A task's samples in an order of their own, so that a seed always stands for the same one."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from inspect_ai.dataset import Dataset, Sample

from synth_ai import jsontext
from synth_ai.adapters.inspect import samples
from synth_ai.errors import DataError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Samples:
    by_key: dict[str, Sample]  # In the order of the seeds. Each has an id.
    content: str  # A hash of all that two loads agree on.


def settle(name: str, first: Dataset, second: Dataset) -> Samples:
    """From two loads of one task. Raises DataError if they do not hold the same samples."""
    loads = [list(first), list(second)]
    is_shuffled = first.shuffled or list(map(samples.gist, first)) != list(
        map(samples.gist, second)
    )
    one, other = (_by_key(name, load, is_shuffled) for load in loads)
    if one.keys() != other.keys():
        raise _unsteady(name, "holds other samples")
    if any(one[key].choices != other[key].choices for key in one):
        log.info("%s shuffles its choices with no seed, so they are given a fixed order.", name)
        one, other = (
            {key: samples.with_settled_choices(sample) for key, sample in load.items()}
            for load in (one, other)
        )
        tolerated = None  # The metadata may name the right letter.
    else:
        tolerated = "metadata"  # It often holds a scratch folder, or a time.
    hashes, unsteady = [], None
    for key, sample in one.items():
        own, theirs = samples.parts(sample), samples.parts(other[key])
        for field in (field for field in own if own[field] != theirs[field]):
            if field != tolerated:
                raise _unsteady(name, f"gives sample `{key}` another `{field}`")
            unsteady = unsteady or key
        hashes.append(own)
    if unsteady:
        log.warning(
            "%s gives sample `%s` other metadata with each load. If its solver or scorer reads "
            "that, resumed and compared runs will not be of the same task.",
            name,
            unsteady,
        )
        hashes = [{**each, "metadata": ""} for each in hashes]
    return Samples(one, jsontext.fingerprint(hashes))


def check_alike(name: str, arms: Sequence[Samples]) -> None:
    """Arms may word a sample in their own ways, but it must be the same question."""
    first = arms[0].by_key
    for other in (arm.by_key for arm in arms[1:]):
        for key in first.keys() | other.keys():
            answers = (key in each and samples.right_answers(each[key]) for each in (first, other))
            if next(answers) != next(answers):
                raise DataError(
                    f"The arms cannot be compared: with their arguments, {name} has different "
                    f"samples, such as `{key}`."
                )


def _by_key(name: str, load: list[Sample], is_shuffled: bool) -> dict[str, Sample]:
    if is_shuffled and any(sample.id is None for sample in load):
        load.sort(key=lambda sample: (samples.gist(sample), *samples.parts(sample).values()))
        keys = samples.keys_by_content(list(map(samples.gist, load)))
    else:  # Inspect numbers from 1 those that have no id.
        keys = [str(at if each.id is None else each.id) for at, each in enumerate(load, start=1)]
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise DataError(f"{name} has {count} samples with the id `{key}`.")
    keyed = sorted(zip(keys, load, strict=True), key=lambda pair: samples.in_order(pair[0]))
    return {
        key: sample.model_copy(update={"id": at}) if sample.id is None else sample
        for at, (key, sample) in enumerate(keyed, start=1)
    }


def _unsteady(name: str, how: str) -> DataError:
    return DataError(
        f"{name} {how} with each load, so its runs could be neither resumed nor compared. Give "
        "whatever it draws at random a seed, or turn that off: env_config holds its arguments."
    )
