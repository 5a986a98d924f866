"""Serves a model over HTTP. docs/deploying.md describes the requests and their limits.

pip install fastapi uvicorn
python examples/server.py --fast
curl localhost:8000/translate -d '{"texts": ["Where is the station?"]}'
"""

import argparse
import asyncio
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from cover_fast import Translator

# Together these bound the work that one request can ask for.
MAX_BYTES = 100_000
MAX_TEXTS = 256
MAX_BEAM_SIZE = 16
MAX_CONNECTIONS = 256
BODY_SECONDS = 10  # or clients that stop halfway would hold every connection


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    texts: Annotated[list[str], Field(max_length=MAX_TEXTS)]
    beam_size: Annotated[int, Field(ge=1, le=MAX_BEAM_SIZE)] = 5


async def read_order(request: Request) -> Order:
    """FastAPI would read a body of any size before it looked at it."""
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise HTTPException(413, f"a request is limited to {MAX_BYTES:,} bytes")
        return Order.model_validate_json(body)
    except TimeoutError:
        message = f"a request's body must arrive within {BODY_SECONDS} seconds"
        raise HTTPException(408, message, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut short") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise HTTPException(422, f"{where}: {first['msg']}") from None


def create_app(translator: Translator) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post("/translate")
    async def translate(request: Request) -> JSONResponse:
        order = await read_order(request)
        # Each request has a thread. The engine puts the sentences of all threads into its batches.
        found = await run_in_threadpool(
            translator.translate, order.texts, beam_size=order.beam_size
        )
        return JSONResponse({"translations": found})

    @app.get("/health")
    async def health() -> JSONResponse:
        return JSONResponse({"status": "ok"})

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a model over HTTP.")
    parser.add_argument("--model", help="a model folder; by default the bundled en-de model")
    parser.add_argument("--fast", action="store_true", help="as for `cover-fast translate`")
    parser.add_argument("--threads", type=int, help="CPU threads; by default one a core")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    flags = parser.parse_args()
    try:
        translator = Translator.load(flags.model, fast=flags.fast, threads=flags.threads)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    uvicorn.run(
        create_app(translator),
        host=flags.host,
        port=flags.port,
        limit_concurrency=MAX_CONNECTIONS,
        access_log=False,
    )


if __name__ == "__main__":
    main()
