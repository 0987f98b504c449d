# The sample orders server of `toolgate demo`. No rule names delete_order, so nobody can call it.
version: 1
upstream: orders

rules:
  - id: staff-read
    allow: { tools: [get_orders, search_orders, export_orders] }
    to: { roles: [reporting, support] }

  - id: support-refunds
    allow: { tools: [refund_order, refund_shipping] }
    to: { roles: [support] }

  - id: within-total
    require: { tools: [refund_order] }
    when: args.amountCents <= lookups.order.totalCents
    reason: A refund cannot be more than the order's total.

  - id: support-mail
    allow: { tools: [read_ticket, send_email] }
    to: { roles: [support] }

  # A label alone would stop nearly every email. With the lookup, the usual ones still go out.
  - id: customers-only-after-untrusted-input
    deny: { tools: [send_email] }
    when: '"untrusted" in seen && !(args.to in lookups.customers.emails)'
    reason: After reading a ticket, you can write only to customers.

  - id: large-refunds
    confirm: { tools: [refund_order], with: flag }
    when: args.amountCents > 20000
    reason: The refund is over $200.

# The gateway makes these calls itself. No agent needs to be allowed their tools, and none sees their results.
lookups:
  order: { tool: get_order, arguments: { orderId: args.orderId } }
  refunds: { tool: list_refunds, arguments: { orderId: args.orderId } }
  customers: { tool: list_customers, cache: 5m }

labels:
  - { label: untrusted, tools: [read_ticket] }
  - { label: private, tools: [get_orders, search_orders, export_orders] }
  - { label: outbound, tools: [send_email] }

tools:
  get_order: { effect: read }
  list_*: { effect: read }
  read_ticket: { effect: read }
  send_email: { effect: write }
  refund_shipping:
    effect: write
    idempotency:
      key: { from: [orderId] } # once for each order
      verify: # settles a refund that was cut off
        done: lookups.refunds.items.exists(refund, refund.kind == "shipping")
        not_run: '!lookups.refunds.items.exists(refund, refund.kind == "shipping")'
        not_run_after: 30s
  get_orders: { effect: read }
  search_orders: { effect: read }
  export_orders: { effect: read, timeout: 300ms }
  refund_order:
    effect: write # takes an idempotency key, and runs at most once for each
    schema:
      properties:
        orderId: { pattern: "^ORD-[0-9]{4,}$" }
        reason: { enum: [defective, late, duplicate] }
        amountCents: { minimum: 1, maximum: 50000, description: "Refund in cents, at most $500" }

rate_limits:
  - { id: per-caller, tools: ["*"], calls: 600, per: 1m }
  - { id: searches, tools: [search_orders], calls: 2, per: 1m }

budgets:
  - id: refund-total
    tools: [refund_order]
    sum: args.amountCents
    max: 200000
    per: 24h
    reason: Each agent may refund $2,000 a day.
