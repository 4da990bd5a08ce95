"""The service in the background of a Python driver."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from synth_ai.scoring.server import ScoringServer, running_service
from synth_ai.scoring.settings import PathLike, ServiceSettings


@contextlib.contextmanager
def scoring_server(
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    data_dir: PathLike | None = None,
    tasks: str | Sequence[str] = (),
    timeout: float = 3600,
    trace_db: PathLike | None = None,
    python: PathLike | None = None,
    max_evaluations: int | None = None,
    max_attempts: int | None = None,
    evaluator_timeout: float = 3600,
    refuse_late: bool = False,
    allow_root: PathLike | Sequence[PathLike] = (),
    control_token_file: PathLike | None = None,
    trust_loopback: bool = False,
) -> Iterator[ScoringServer]:
    """Run the scoring service on a thread for the length of a `with` block.

    The arguments are the flags of `synth-ai scoring serve`, except that the port is a free one
    by default. The result has the service's `url`, its `control_token`, and `headers` to send
    with the operator's requests. Raises `SynthError` if the service cannot start.
    """
    settings = ServiceSettings(
        host=host,
        port=port,
        data_dir=data_dir,
        tasks=[tasks] if isinstance(tasks, str) else tasks,
        timeout=timeout,
        trace_db=None if trace_db is None else os.fspath(trace_db),
        python=os.fspath(python or sys.executable),
        max_evaluations=max_evaluations,
        max_attempts=max_attempts,
        evaluator_timeout=evaluator_timeout,
        refuse_late=refuse_late,
        allow_root=[allow_root] if isinstance(allow_root, str | os.PathLike) else allow_root,
        control_token_file=control_token_file,
        trust_loopback=trust_loopback,
    )
    ready: Future[ScoringServer] = Future()
    stop: Future[None] = Future()
    ended: Future[ScoringServer] = Future()

    async def serve() -> ScoringServer:
        async with running_service(settings) as server:
            ready.set_result(server)
            await asyncio.wrap_future(stop)
            return server

    def run() -> None:
        try:
            ended.set_result(asyncio.run(serve()))
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, name="synth-ai-scoring", daemon=True).start()
    try:
        wait([ready, ended], return_when=FIRST_COMPLETED)
        if ready.done():
            yield ready.result()
    finally:
        stop.set_result(None)
        ended.result()
