"""A scripted task app on loopback. `answer(seed, tries)` gives a score, a reply or a raw Reply."""

import asyncio
import inspect
from collections import Counter
from urllib.parse import parse_qs, urlsplit

from tests.model_server import ModelServer, Reply, document


async def never(*_):
    await asyncio.Event().wait()


def scored(score, **more):
    return {"metrics": {"mean_return": score}, **more}


def costing(score, input_tokens, output_tokens, cost_usd=None):
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": cost_usd}
    return scored(score, usage=usage)


class AppServer(ModelServer):
    def __init__(self, answer=lambda seed, tries: 1, *, size=None, metadata=None, tls=None):
        super().__init__(self._route, tls=tls)
        self.answer = answer
        self.size = size
        self.metadata = metadata or (lambda seed: {})
        self.tries = Counter()
        self.bodies = []

    @property
    def flags(self):
        return ["--url", self.origin, "--model", "m"]

    async def _route(self, request):
        url = urlsplit(request.path)
        if url.path == "/task_info":
            seeds = parse_qs(url.query).get("seed", [])
            infos = [{"task_metadata": self.metadata(int(seed))} for seed in seeds]
            return document(infos or {"taskset": {"size": self.size}})
        if url.path != "/rollout":
            return document({"detail": "Not Found"}, 404)
        seed = request.body["env"]["seed"]
        self.tries[seed] += 1
        self.bodies.append(request.body)
        answer = self.answer(seed, self.tries[seed])
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, Reply):
            return answer
        return document(answer if isinstance(answer, dict) else scored(answer))
