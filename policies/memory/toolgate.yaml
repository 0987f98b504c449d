version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role curator
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  memory:
    # First: npm install --global @modelcontextprotocol/server-memory@2026.8.31
    command: [mcp-server-memory]
    sandbox: { write: [/data] }
    env: { MEMORY_FILE_PATH: /data/memory.jsonl }
    isolation: shared # two processes would overwrite each other's changes to the one file
    concurrency: 1 # so would two calls at once
    max_duration: 1m # how long a write that is never answered holds up the others
