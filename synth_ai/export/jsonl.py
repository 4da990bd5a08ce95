"""One line of JSON for each rollout."""

from typing import TextIO

from synth_ai import jsontext
from synth_ai.export.request import Export
from synth_ai.report.rollouts import reply_of, rollout_record


async def write(export: Export, file: TextIO) -> None:
    async for slot, score in export.scored_slots():
        if export.reaches_minimum(score):
            file.write(jsontext.dumps(rollout_record(export.run, slot, reply_of(slot))) + "\n")
