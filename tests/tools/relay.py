"""relay.py KIND URL TOKEN: does what relay.js does. KIND is 1 or 2 for the official Python client, or langchain."""

import asyncio
import json
import sys

import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


async def relay(call):
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await call(*json.loads(line))), flush=True)


async def relay_to(client):
    async def call(name, arguments):
        return [block.model_dump(mode="json") for block in (await client.call_tool(name, arguments)).content]

    await relay(call)


# `create_mcp_http_client` makes the HTTP client that the SDK uses when it is given none.
async def version_1(url, headers):
    async with (
        create_mcp_http_client(headers) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        mcp.ClientSession(read, write) as client,
    ):
        await client.initialize()
        await relay_to(client)


async def version_2(url, headers):
    async with (
        create_mcp_http_client(headers) as http,
        mcp.Client(streamable_http_client(url, http_client=http)) as client,
    ):
        await relay_to(client)


async def langchain(url, headers):
    # Only one of the two environments has this package.
    from langchain_mcp_adapters.client import MultiServerMCPClient

    client = MultiServerMCPClient({"up": {"transport": "streamable_http", "url": url, "headers": headers}})
    tools = {tool.name: tool for tool in await client.get_tools()}

    async def call(name, arguments):
        return (await tools[name].ainvoke({"type": "tool_call", "id": "call", "name": name, "args": arguments})).content

    await relay(call)


kind, url, token = sys.argv[1:]
main = {"1": version_1, "2": version_2, "langchain": langchain}[kind]
asyncio.run(main(url, {"authorization": f"Bearer {token}"}))
