"""client_langchain.py URL TOKEN CALLS: makes the calls as a LangChain agent does, and prints what its model is told.

The adapter opens a new session for each call. A tool that is not listed is called as if it had been listed earlier.
"""

import asyncio
import json
import sys

import httpx
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool
from mcp import types


def http_client(**settings):
    return httpx.AsyncClient(**settings, trust_env=False)


async def main(url, token, calls):
    headers = {"authorization": f"Bearer {token}"}
    connection = {"transport": "streamable_http", "url": url, "headers": headers, "httpx_client_factory": http_client}
    tools = {tool.name: tool for tool in await MultiServerMCPClient({"up": connection}).get_tools()}
    seen = {"tools": [{"name": name, "inputSchema": tool.args_schema} for name, tool in tools.items()], "results": []}
    for name, arguments in json.loads(calls):
        unlisted = types.Tool(name=name, inputSchema={"type": "object"})
        tool = tools.get(name) or convert_mcp_tool_to_langchain_tool(None, unlisted, connection=connection)
        message = await tool.ainvoke({"type": "tool_call", "id": "call", "name": name, "args": arguments})
        seen["results"].append({"status": message.status, "content": message.content})
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
