def efficiency(payload):
    """1 for a win in as few pulls as the wiring allows, less for a longer one, 0 for a loss."""
    if not payload["metrics"]["outcome_score"]:
        return {"score": 0, "reason": "some lanterns stayed dark"}
    used, shortest = payload["metrics"]["num_steps"], payload["task"]["shortest"]
    return {"score": shortest / used, "reason": f"{used} pulls, where {shortest} would do"}
