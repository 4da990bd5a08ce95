"""A client for a task app that is served at a URL."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

import httpx

from synth_ai import jsontext
from synth_ai.task.contracts import RolloutRequest, RolloutResponse, TaskInfo
from synth_ai.task.json import to_jsonable


class TaskAppClient:
    """Makes up to `retries` attempts after a 5xx or a transport error, then raises httpx's."""

    def __init__(
        self, base_url: str, api_key: str | None = None, *, timeout: float = 600, retries: int = 3
    ) -> None:
        self.base_url = base_url.rstrip("/")
        self.api_key = api_key
        self.timeout = timeout
        self.retries = retries
        self._client: httpx.AsyncClient | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if client := self._client:
            self._client = None
            await client.aclose()

    async def health(self) -> dict[str, Any]:
        return jsontext.mapping(await self._call("GET", "/health"))

    async def info(self) -> dict[str, Any]:
        return jsontext.mapping(await self._call("GET", "/info"))

    async def task_info(
        self, seeds: Sequence[int] | None = None
    ) -> TaskInfo | list[TaskInfo] | dict[str, Any]:
        """A TaskInfo for one seed, a list for several, and `{"taskset": ...}` for none."""
        reply = await self._call("GET", "/task_info", params={"seed": list(seeds or ())})
        if not seeds:
            return jsontext.mapping(reply)
        if isinstance(reply, list):
            return [TaskInfo.model_validate(item) for item in reply]
        return TaskInfo.model_validate(reply)

    async def rollout(self, request: RolloutRequest) -> RolloutResponse:
        reply = await self._call("POST", "/rollout", json=to_jsonable(request))
        return RolloutResponse.model_validate(reply)

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        for attempt in range(1, self.retries):
            try:
                return await self._attempt(method, path, options)
            except httpx.HTTPStatusError as error:
                if not error.response.is_server_error:
                    raise
            except httpx.TransportError:
                pass
            await asyncio.sleep(0.1 * attempt)
        return await self._attempt(method, path, options)

    async def _attempt(self, method: str, path: str, options: dict[str, Any]) -> Any:
        self._client = self._client or httpx.AsyncClient(timeout=self.timeout)
        key = self.api_key
        keys = (
            {"X-API-Key": key, "X-API-Keys": key, "Authorization": f"Bearer {key}"} if key else {}
        )
        reply = await self._client.request(method, self.base_url + path, headers=keys, **options)
        return reply.raise_for_status().json()
