"""frameworks.py HEADING URL TOKEN CALLS: runs the set-up that docs/guides/clients.md has under HEADING.

A scripted model then makes the calls, one in each turn. This prints the tools and the results that the model was given.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/guides/clients.md"
URL_IN_PAGE = "http://127.0.0.1:8080/mcp/all"


async def with_langchain(defined, calls):
    tools = {tool.name: tool for tool in await defined["toolgate"].get_tools()}
    results = []
    for name, arguments in calls:
        message = await tools[name].ainvoke({"type": "tool_call", "id": "call", "name": name, "args": arguments})
        results.append(message.content)
    return list(tools), results


async def with_openai_agents(defined, calls):
    from agents import RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    turns = [[function_call(name, arguments, call_id=f"call-{index}")] for index, (name, arguments) in enumerate(calls)]
    model = ScriptedModel([*turns, [assistant_message("Done.")]])
    async with defined["toolgate"]:
        await Runner.run(defined["agent"], "Go.", run_config=RunConfig(model=model, tracing_disabled=True))
    results = [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]
    return [tool.name for tool in model.last_call.tools], results


async def with_pydantic_ai(defined, calls):
    from pydantic_ai.messages import (
        ModelResponse,
        TextPart,
        ToolCallPart,
        ToolReturnPart,
    )
    from pydantic_ai.models.function import FunctionModel

    turns = iter([*(ToolCallPart(name, arguments) for name, arguments in calls), TextPart("Done.")])
    offered = []

    def take_turn(_messages, info):
        offered[:] = [tool.name for tool in info.function_tools]
        return ModelResponse(parts=[next(turns)])

    run = await defined["agent"].run("Go.", model=FunctionModel(take_turn))
    parts = [part for message in run.all_messages() for part in message.parts]
    return offered, [part.content for part in parts if isinstance(part, ToolReturnPart)]


FRAMEWORKS = {"LangChain": with_langchain, "OpenAI Agents SDK": with_openai_agents, "Pydantic AI": with_pydantic_ai}


def main(heading, url, token, calls):
    section = PAGE.read_text().split(f"\n### {heading}\n")[1]
    snippet = section.split("```python\n")[1].split("```")[0]
    if URL_IN_PAGE not in snippet:
        sys.exit(f"The set-up under {heading} must use {URL_IN_PAGE}.")
    os.environ.update(TOOLGATE_KEY=token, no_proxy="127.0.0.1")
    defined = {}
    exec(snippet.replace(URL_IN_PAGE, url), defined)  # noqa: S102
    tools, results = asyncio.run(FRAMEWORKS[heading](defined, json.loads(calls)))
    print(json.dumps({"tools": [{"name": name} for name in tools], "results": results}))


main(*sys.argv[1:])
