"""quirks_client.py SESSIONS: does what quirks-client.js does, with the installed major version of the Python client."""

import asyncio
import contextlib
import json
import logging
import os
import sys

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

IS_VERSION_1 = not hasattr(mcp, "Client")
if IS_VERSION_1:
    import httpx
else:
    import httpx2 as httpx

GRACE_SECONDS = 2
PATIENCE_SECONDS = 60


def http_client(headers=None, **_):
    # Every URL is plain HTTP, and loading the certificates for each session would be slow.
    return httpx.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False)


def transport_for(session):
    if command := session.get("command"):
        return stdio_client(StdioServerParameters(command=command[0], args=command[1:]))
    if session.get("transport") == "sse":
        return sse_client(session["url"], httpx_client_factory=http_client)
    headers = {"authorization": f"Bearer {session['token']}"} if "token" in session else {}
    return streamable_http_client(session["url"], http_client=http_client(headers))


@contextlib.asynccontextmanager
async def connect(session):
    if IS_VERSION_1:
        async with transport_for(session) as streams, mcp.ClientSession(*streams[:2]) as client:
            await client.initialize()
            yield client
    else:
        async with mcp.Client(transport_for(session)) as client:
            yield client


async def call(client, name):
    try:
        return (await client.call_tool(name, {})).content[0].text
    except Exception as error:  # noqa: BLE001 (any failure is an outcome)
        return f"error {error.error.code}" if hasattr(error, "error") else repr(error)[:200]


async def play(session, outcomes):
    async def record(client, name, listed):
        outcomes[name] = await call(client, name) if name in listed else "not listed"

    try:
        async with connect(session) as client:
            listed = [tool.name for tool in (await client.list_tools()).tools]
            await asyncio.gather(*(record(client, name, listed) for name in session["tools"]))
    except Exception as error:  # noqa: BLE001 (any failure is an outcome)
        for name in session["tools"]:
            outcomes.setdefault(name, f"no session: {error!r:.200}")


async def main(sessions):
    outcomes = [{} for _ in sessions]
    playing = [asyncio.create_task(play(*pair)) for pair in zip(sessions, outcomes, strict=True)]
    through_gateway = [task for task, session in zip(playing, sessions, strict=True) if not session["direct"]]
    await asyncio.wait(through_gateway, timeout=PATIENCE_SECONDS)
    await asyncio.wait(playing, timeout=GRACE_SECONDS)
    print(json.dumps(outcomes), flush=True)
    os._exit(0)


logging.disable()
asyncio.run(main(json.loads(sys.argv[1])))
