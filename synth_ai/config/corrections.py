"""Which judge `corrected` means."""

from collections.abc import Mapping

from synth_ai.defaults import OFFICIAL


def judge_to_correct(score: str, is_pairwise: Mapping[str, bool]) -> str:
    """The score, or else the only judge. `is_pairwise` has every judge. Raises ValueError."""
    if not is_pairwise:
        raise ValueError("`corrected` corrects a judge's mean by labels, and there is no judge")
    if score == OFFICIAL and len(is_pairwise) == 1:
        (score,) = is_pairwise
    if score not in is_pairwise:
        raise ValueError(f"`corrected` needs --score to name a judge: {', '.join(is_pairwise)}")
    if is_pairwise[score]:
        raise ValueError(f"labels are of single replies, and cannot correct the pairwise `{score}`")
    return score
