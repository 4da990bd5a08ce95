"""An app that only computes, in pure Python: BUSY_STEPS steps a rollout."""

import os

from synth_ai import task_app


def burn(steps):
    state = 1
    for _ in range(steps):
        state = (state * 48271) % 2147483647
    return state


@task_app("busy", tasks=lambda seed: {"n": seed})
def busy(task, policy):
    return burn(int(os.environ["BUSY_STEPS"])) % 2
