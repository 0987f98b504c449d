version: 1
upstream: memory
tests:
  - name: a reader searches
    caller: { roles: [reader] }
    tool: search_nodes
    arguments: { query: lamp }
    expect: allow

  - name: a reader cannot add
    caller: { roles: [reader] }
    tool: create_entities
    arguments: { entities: [] }
    expect: FORBIDDEN

  - name: a curator adds
    caller: { roles: [curator] }
    tool: create_entities
    arguments: { entities: [] }
    expect: allow

  - name: a deletion waits for a person
    caller: { roles: [curator] }
    tool: delete_entities
    arguments: { entityNames: [a] }
    expect: CONFIRMATION_REQUIRED

  - name: deletions stop at the budget
    caller: { roles: [curator] }
    tool: delete_entities
    arguments: { entityNames: [a, b] }
    confirm: accept
    spent: { entities-deleted: 19 }
    expect: BUDGET_EXCEEDED

  - name: observations are counted across entities
    caller: { roles: [curator] }
    tool: delete_observations
    arguments: &three
      deletions: [{ entityName: a, observations: [one, two] }, { entityName: b, observations: [three] }]
    spent: { observations-deleted: 98 }
    expect: BUDGET_EXCEEDED

  - name: observations within the budget are deleted
    caller: { roles: [curator] }
    tool: delete_observations
    arguments: *three
    confirm: accept
    spent: { observations-deleted: 97 }
    expect: allow

  - name: relations stop at the budget
    caller: { roles: [curator] }
    tool: delete_relations
    arguments: { relations: [{ from: a, to: b, relationType: knows }] }
    spent: { relations-deleted: 100 }
    expect: BUDGET_EXCEEDED
