# docs/guides/monitoring.md says what to do about each.
groups:
  - name: toolgate
    rules:
      - alert: ToolgateDown
        expr: up{job="toolgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      # This reads a time, because increase() misses an event that came before its series was first scraped.
      - alert: ToolgateUnknownOutcome
        expr: time() - max_over_time(toolgate_last_unknown_outcome_timestamp_seconds[15m]) < 15 * 60
        labels: { severity: warning }
        annotations:
          summary: "A write with {{ $labels.tool }} on {{ $labels.upstream }} may or may not have run"

      - alert: ToolgateStoreDown
        expr: toolgate_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses keyed writes and budgeted calls"

      - alert: ToolgateResultsUnrecorded
        expr: toolgate_store_retrying > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds results that the store has not taken"

      - alert: ToolgateAuditFailing
        expr: toolgate_audit_failing == 1 or increase(toolgate_audit_dropped_lines_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log"

      - alert: ToolgateLogLinesDropped
        expr: increase(toolgate_log_dropped_lines_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops lines of its log"

      - alert: ToolgateBreakerOpen
        expr: toolgate_breaker_open == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The breaker of {{ $labels.upstream }} {{ $labels.tool }} is open"

      - alert: ToolgateConfigStale
        expr: toolgate_config_stale == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a reload and runs on older files"

      - alert: ToolgateToolUnavailable
        expr: time() - max_over_time(toolgate_last_tool_unavailable_timestamp_seconds[15m]) < 15 * 60
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tool }} on {{ $labels.upstream }} has changed or is broken"

      - alert: ToolgateToolsWithheld
        expr: toolgate_tools_withheld > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} tools of {{ $labels.upstream }} differ from its lock file, and are withheld"

      - alert: ToolgateInstructionsWithheld
        expr: toolgate_instructions_withheld == 1
        labels: { severity: warning }
        annotations:
          summary: "What {{ $labels.upstream }} says of itself differs from its lock file, and is withheld"

      - alert: ToolgateOverloaded
        expr: sum by (instance) (rate(toolgate_requests_total{outcome="OVERLOADED"}[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns calls away"
