"""An environment served by the real `openenv`. Usage: counting_env.py PORT SESSIONS

The seed's remainder by 3, plus 1, is how far to count. Each right number earns 0.25.
"""

import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Say(Action):
    number: int


class Heard(Observation):
    next: int


class Counting(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, start=0, **_):
        self.at, self.goal = start, start + seed % 3 + 1
        return Heard(next=self.at + 1)

    def step(self, action, timeout_s=None, **_):
        if action.number == 404:
            return Heard(next="lost")
        if action.number < 0:
            raise RuntimeError("the counter broke")
        is_right = action.number == self.at + 1
        self.at += is_right
        return Heard(next=self.at + 1, reward=0.25 * is_right, done=self.at == self.goal)

    @property
    def state(self):
        return State()


port, sessions = map(int, sys.argv[1:])
app = create_fastapi_app(Counting, Say, Heard, max_concurrent_envs=sessions)
uvicorn.run(app, host="127.0.0.1", port=port, log_level="critical")
