# Readers read the whole graph. Curators also add to it, and delete a little with a person's yes: in a day, each
# may name 20 entities, 100 observations and 100 relations. An entity takes all its observations and relations with it,
# which the gateway cannot count.
version: 1
upstream: memory

rules:
  - id: recall
    allow: { tools: [search_nodes, open_nodes, read_graph] }
    to: { roles: [reader, curator] }

  - id: curate
    allow: { tools: ["create_*", add_observations, "delete_*"] }
    to: { roles: [curator] }

  - id: deletions
    confirm: { tools: ["delete_*"], with: user }
    reason: What is deleted cannot be brought back.

labels:
  - { label: private, tools: [search_nodes, open_nodes, read_graph] }

tools:
  "*": { effect: write }
  search_nodes: { effect: read }
  open_nodes: { effect: read }
  read_graph: { effect: read }

rate_limits:
  - { id: per-caller, tools: ["*"], calls: 300, per: 1m }

budgets:
  - { id: entities-deleted, tools: [delete_entities], sum: size(args.entityNames), max: 20, per: 24h }
  - { id: relations-deleted, tools: [delete_relations], sum: size(args.relations), max: 100, per: 24h }
  - id: observations-deleted
    tools: [delete_observations]
    # One letter for each observation of each entity.
    sum: size(args.deletions.map(deletion, deletion.observations.map(observation, "x").join()).join())
    max: 100
    per: 24h
