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
    # First: uv tool install mcp-server-fetch==2026.10.24, and put in the path that it has then.
    command: [/usr/local/bin/mcp-server-fetch]
    env: { PATH: /nonexistent } # if it finds Node, it runs `npm install` in its own folder, which the sandbox refuses
    sandbox: { network: true }
