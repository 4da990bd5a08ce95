"""An environment whose actions are calls of MCP tools. Usage: tool_env.py PORT"""

import sys

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Door(MCPEnvironment):
    def __init__(self):
        tools = FastMCP("door")

        @tools.tool
        def knock(times: int) -> str:
            """Knock at the door."""
            return "It opens."

        super().__init__(tools)

    def reset(self, seed=None, episode_id=None, **_):
        return Observation()

    async def step_async(self, action, timeout_s=None, **_):
        seen = await super().step_async(action)
        seen.done = getattr(seen, "error", True) is None
        seen.reward = float(seen.done)
        return seen

    def _step_impl(self, action, timeout_s=None, **_):
        raise ValueError("only tools")

    @property
    def state(self):
        return State()


app = create_fastapi_app(Door, CallToolAction, CallToolObservation)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
