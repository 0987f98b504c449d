version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role reader
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  fetch:
    # First: uv tool install mcp-server-fetch==2026.10.24
    command: [mcp-server-fetch]
    sandbox: { network: true }
