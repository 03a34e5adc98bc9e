# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'siding_handler_down{group="stock"}', values: 0 1x3 0x5 1x10 }
    alert_rule_test:
      - { eval_time: 6m, alertname: SidingHandlerDown, exp_alerts: [] }
      - eval_time: 18m
        alertname: SidingHandlerDown
        exp_alerts:
          - exp_labels: { group: stock, severity: critical }
            exp_annotations:
              summary: The handler is down, or fails every call. Events wait; siding's log names the cause.
  - interval: 1m
    input_series:
      - { series: 'siding_lost_events{group="stock"}', values: 0x5 1x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: SidingEventsLost, exp_alerts: [] }
      - eval_time: 7m
        alertname: SidingEventsLost
        exp_alerts:
          - exp_labels: { group: stock, severity: critical }
            exp_annotations:
              summary: Parked events are gone from the Retry topic, and their keys are held. Run siding status.
  - interval: 1m
    input_series:
      - { series: 'siding_lag_events{group="stock"}', values: 10x30 }
      - { series: 'siding_commit_seconds_count{group="stock"}', values: 0+5x10 50x20 }
    alert_rule_test:
      - { eval_time: 12m, alertname: SidingStalled, exp_alerts: [] }
      - eval_time: 22m
        alertname: SidingStalled
        exp_alerts:
          - exp_labels: { group: stock, severity: critical }
            exp_annotations:
              summary: Events wait, and nothing is committed. Look at siding's log.
  - interval: 1m
    input_series:
      - { series: 'siding_oldest_parked_seconds{group="stock"}', values: 0+60x70 }
    alert_rule_test:
      - { eval_time: 59m, alertname: SidingParkedForLong, exp_alerts: [] }
      - eval_time: 62m
        alertname: SidingParkedForLong
        exp_alerts:
          - exp_labels: { group: stock, severity: warning }
            exp_annotations:
              summary: An event has been parked for over an hour. Run siding parked list --first.
  - interval: 1m
    input_series:
      - { series: 'siding_dead_letters_total{group="stock"}', values: 3x20 4x5 }
    alert_rule_test:
      - { eval_time: 19m, alertname: SidingDeadLetters, exp_alerts: [] }
      - eval_time: 22m
        alertname: SidingDeadLetters
        exp_alerts:
          - exp_labels: { group: stock, severity: warning }
            exp_annotations:
              summary: Events were given up on. Run siding dead-letters groups.
