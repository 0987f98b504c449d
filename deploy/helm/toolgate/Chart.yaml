apiVersion: v2
name: toolgate
description: An authenticating reverse proxy that makes a third-party MCP server safe to hand to an agent
type: application
version: 0.1.0
appVersion: 0.1.0
# The server runs as a restartable init container.
kubeVersion: ">=1.29.0-0"
keywords: [mcp, gateway, proxy]
