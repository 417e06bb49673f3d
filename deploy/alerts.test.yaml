# In each test `a` is well, or nearly unwell, and only `b` raises the alert.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="trefoil",instance="a"}', values: 1x30}
      - {series: 'up{job="trefoil",instance="b"}', values: 1x4 0x25}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilBrokerDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: b, job: trefoil}
            exp_annotations: {summary: "b does not serve clients"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_storage_writable{instance="a"}', values: 1x5 0 1x24}
      - {series: 'trefoil_storage_writable{instance="b"}', values: 1x4 0x25}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilStorageNotWritable
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: "Storage takes no writes through b"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_shards_under_replicated{instance="a"}', values: 0x24 3x5}
      - {series: 'trefoil_shards_under_replicated{instance="b"}', values: 2x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilShardsUnderReplicated
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "2 shards lack a replica"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_unreachable_brokers{instance="a"}', values: 0x30}
      - {series: 'trefoil_unreachable_brokers{instance="b"}', values: 0x30}
      - {series: 'trefoil_detours{instance="a"}', values: 0x30}
      - {series: 'trefoil_detours{instance="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilLinkDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b has no direct link to some broker"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_disk_failing{instance="a"}', values: 0x30}
      - {series: 'trefoil_disk_failing{instance="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilDiskFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: "b cannot write its data folder"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_disk_free_bytes{instance="a"}', values: 20x30}
      - {series: 'trefoil_disk_free_bytes{instance="b"}', values: 5x30}
      - {series: 'trefoil_disk_size_bytes{instance="a"}', values: 100x30}
      - {series: 'trefoil_disk_size_bytes{instance="b"}', values: 100x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b has 5% of its disk free"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_disk_sync_seconds_total{instance="a"}', values: 0+1x30}
      - {series: 'trefoil_disk_sync_seconds_total{instance="b"}', values: 0+50x30}
      - {series: 'trefoil_disk_syncs_total{instance="a"}', values: 0+100x30}
      - {series: 'trefoil_disk_syncs_total{instance="b"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilDiskSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "A sync takes over 100 ms at b"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_limit_used{limit="topics",instance="a"}', values: 80x30}
      - {series: 'trefoil_limit_used{limit="topics",instance="b"}', values: 95x30}
      - {series: 'trefoil_limit{limit="topics",instance="a"}', values: 100x30}
      - {series: 'trefoil_limit{limit="topics",instance="b"}', values: 100x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilLimitNear
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, limit: topics}
            exp_annotations: {summary: "b is near its limit on topics"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_refusals_total{cause="login",instance="a"}', values: 0+5x30}
      - {series: 'trefoil_refusals_total{cause="no_subscribers",instance="a"}', values: 0+500x30}
      - {series: 'trefoil_refusals_total{cause="login",instance="b"}', values: 0+120x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilRefusals
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, cause: login}
            exp_annotations: {summary: "b keeps refusing clients: login"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_drops_total{instance="a"}', values: 7x30}
      - {series: 'trefoil_drops_total{instance="b"}', values: 0x28 1 1}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilMessagesSkipped
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b has skipped messages for a subscriber"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_group_lag{group="g",topic="a"}', values: 90000-1000x30}
      - {series: 'trefoil_group_lag{group="g",topic="b"}', values: 20000+1000x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilGroupFallingBehind
        exp_alerts:
          - exp_labels: {severity: warning, topic: b, group: g}
            exp_annotations: {summary: "The group g falls behind on b"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_queue_oldest_message_age_seconds{group="queue",topic="a"}', values: 30x30}
      - {series: 'trefoil_queue_oldest_message_age_seconds{group="queue",topic="b"}', values: 3000+60x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning, topic: b, group: queue}
            exp_annotations: {summary: "A message has waited in b for over an hour"}
  - interval: 1m
    input_series:
      - {series: 'trefoil_certificate_expiry_timestamp_seconds{instance="a"}', values: 9000000x30}
      - {series: 'trefoil_certificate_expiry_timestamp_seconds{instance="b"}', values: 900000x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrefoilCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "The certificate of b expires within 14 days"}
