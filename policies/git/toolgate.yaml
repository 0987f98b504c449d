version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role committer
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  git:
    command: [uvx, mcp-server-git@2026.10.19, --repository, /data/repo]
