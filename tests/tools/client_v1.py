"""client_v1.py URL TOKEN CALLS: does what client.js does, with version 1 of the official Python client."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client

seen = {"progress": 0, "questions": [], "results": []}


async def accept(_context, params):
    seen["questions"].append(params.message)
    return types.ElicitResult(action="accept", content={"name": "Ada"} if "required" in params.requestedSchema else {})


async def sample(_context, _params):
    content = types.TextContent(type="text", text="sampled")
    return types.CreateMessageResult(role="assistant", model="test", content=content)


async def progress(*_):
    seen["progress"] += 1


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(url, token, calls):
    async with (
        httpx.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write, elicitation_callback=accept, sampling_callback=sample) as client,
    ):
        await client.initialize()
        seen["tools"] = plain(await client.list_tools())["tools"]
        for name, arguments in json.loads(calls):
            if name == "resource":
                result = await client.read_resource(arguments)
            elif name == "prompt":
                result = await client.get_prompt(arguments)
            else:
                result = await client.call_tool(name, arguments, progress_callback=progress)
            seen["results"].append(plain(result))
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
