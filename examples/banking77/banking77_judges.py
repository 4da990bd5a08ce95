def only_a_label(payload):
    """Whether the model kept to the format, right or wrong: a known intent and nothing else."""
    answer, said = payload["metrics"]["details"]["info"]["answer"], payload["completion"].strip()
    if answer is None:
        return {"score": False, "reason": "named no known intent, or several"}
    return {"score": said == answer, "reason": f"said {said!r}"}
