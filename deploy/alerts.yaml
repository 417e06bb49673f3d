# Prometheus's alert rules, for a scrape job named `trefoil` that lists every broker.
# docs/runbook.md has an entry for each. `promtool test rules alerts.test.yaml` tests them.
groups:
  - name: trefoil
    rules:
      - alert: TrefoilBrokerDown
        expr: up{job="trefoil"} == 0 or trefoil_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not serve clients"}
      - alert: TrefoilStorageNotWritable
        expr: trefoil_storage_writable == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Storage takes no writes through {{ $labels.instance }}"}
      - alert: TrefoilShardsUnderReplicated
        expr: trefoil_shards_under_replicated > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} shards lack a replica"}
      - alert: TrefoilLinkDown
        expr: trefoil_unreachable_brokers + trefoil_detours > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has no direct link to some broker"}
      - alert: TrefoilDiskFailing
        expr: trefoil_disk_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write its data folder"}
      - alert: TrefoilDiskFilling
        expr: trefoil_disk_free_bytes / trefoil_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free"}
      - alert: TrefoilDiskSlow
        expr: rate(trefoil_disk_sync_seconds_total[5m]) / rate(trefoil_disk_syncs_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A sync takes over 100 ms at {{ $labels.instance }}"}
      - alert: TrefoilLimitNear
        expr: trefoil_limit_used / trefoil_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is near its limit on {{ $labels.limit }}"}
      - alert: TrefoilRefusals
        # A message that nobody subscribes to is no trouble.
        expr: rate(trefoil_refusals_total{cause!="no_subscribers"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps refusing clients: {{ $labels.cause }}"}
      - alert: TrefoilMessagesSkipped
        expr: increase(trefoil_drops_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has skipped messages for a subscriber"}
      # A topic's home can move to another broker, so these two leave out the instance.
      - alert: TrefoilGroupFallingBehind
        expr: >-
          max by (topic, group) (trefoil_group_lag) > 10000
          and max by (topic, group) (trefoil_group_lag) > max by (topic, group) (trefoil_group_lag offset 10m)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The group {{ $labels.group }} falls behind on {{ $labels.topic }}"}
      - alert: TrefoilQueueStuck
        expr: max by (topic, group) (trefoil_queue_oldest_message_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A message has waited in {{ $labels.topic }} for over an hour"}
      - alert: TrefoilCertificateExpiring
        expr: trefoil_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} expires within 14 days"}
