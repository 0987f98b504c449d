# An `approve` rule needs a console in the config, so it has a file of its own beside the sample policy.
version: 1
upstream: orders

rules:
  - id: manager-approves
    approve:
      tools: [refund_order]
      by: { roles: [manager] }
    when: args.amountCents > 40000
    reason: Refunds over $400 need a manager.
