"""The built-in app `openenv:URL`: each rollout is one episode in a session of its own."""

from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.adapters.openenv.player import TEXT, TOOL, Player
from synth_ai.adapters.openenv.server import InvalidAction, NoRoom, Server, Session
from synth_ai.apps.loader import LoadedApp
from synth_ai.config.arms import resolve_arms
from synth_ai.config.settings import Settings
from synth_ai.defaults import OPENENV_APP
from synth_ai.errors import ConfigError
from synth_ai.targets.outcomes import AT_CAPACITY
from synth_ai.task.decorator import task_app
from synth_ai.task.episode import Episode
from synth_ai.task.errors import http_exception
from synth_ai.task.policy import CallLimitError, Policy

_DEFAULT_CALLS = 10
_OWN_KEYS = ("action_format", "instructions", "index", "split")  # The rest are the reset's.
_UNFINISHED = "The episode reached max_llm_calls = {} unfinished, and has the rewards so far."


def load_openenv_app(
    address: str, settings: Settings, config_file: Path | None
) -> tuple[LoadedApp, Settings]:
    """It asks the server for its schema, and opens no session."""
    for arm in resolve_arms(settings):
        if arm.env_config.get("action_format") not in (None, TOOL, TEXT):
            raise ConfigError(f"`env_config.action_format` must be `{TOOL}` or `{TEXT}`.")
        if "seed" in arm.env_config:
            raise ConfigError("Each reset gets its rollout's seed. Use --seeds, not env_config.")
    server = Server.at(address)
    name, about = str(server.about.get("name") or "environment"), server.about.get("description")
    # By these a resume or a comparison tells one environment from another, wherever it is served.
    identity = {"environment": name, "version": server.about.get("version")}
    identity["schema"] = jsontext.fingerprint(server.schema)
    introduction = f"You act in the environment `{name}`. {about or ''}".strip()

    @task_app(f"{OPENENV_APP}:{name}", tasks=lambda seed: {**identity, "seed": seed})
    async def play(_: Any, policy: Policy, episode: Episode) -> dict[str, Any]:
        config = episode.config
        instructions = str(config.get("instructions") or introduction)
        player = Player(policy, server.schema, instructions, config.get("action_format"))
        try:
            async with server.session() as session:
                return await _play(server, session, player, policy, episode)
        except NoRoom as full:
            problem = "The OpenEnv server has no session free"
            raise http_exception(503, AT_CAPACITY, problem, extra={"room": full.sessions}) from None

    config = vars(play)["task_app_config"]
    return LoadedApp(config, Path(), list(map(Path, settings.env_file)), []), settings


async def _play(
    server: Server, session: Session, player: Player, policy: Policy, episode: Episode
) -> dict[str, Any]:
    options = {key: value for key, value in episode.config.items() if key not in _OWN_KEYS}
    if episode.split != Settings.model_fields["split"].default:
        options["split"] = episode.split
    state = await session.reset({**options, "seed": episode.seed})
    if server.takes_tool_calls:
        player.learn_of(await session.tools())
    player.tell(state.observation)
    limit = policy._whole_number("max_llm_calls") or _DEFAULT_CALLS
    rewards: list[float | None] = []
    invalid = 0
    for _ in range(limit):
        try:
            moves = [] if state.done else await player.moves()
        except CallLimitError:  # A call whose tools were refused has counted too.
            break
        for move in moves:
            if state.done:
                break
            try:
                if move.action is None:
                    raise InvalidAction(f"no action could be read. {player.reminder}")
                seen, state = state.observation, await session.step(move.action)
            except InvalidAction as error:
                invalid += 1
                player.tell(f"Invalid action: {error}", move)
                continue
            episode.step(seen, move.action, state.reward)
            rewards.append(state.reward)
            player.tell(state.observation, move)
    if not state.done:
        policy._warnings.append(_UNFINISHED.format(limit))
    if rewards and set(rewards) == {None}:
        policy._warnings.append("The environment gave no reward in any step, so the sum is 0.")
    return {
        "score": sum(filter(None, rewards)),
        "metrics": {"done": state.done, "steps": len(rewards), "invalid_actions": invalid},
        "info": {"last_observation": state.observation},
    }
