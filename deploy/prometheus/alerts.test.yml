# Run with `promtool test rules alerts.test.yml`. Each alert must fire for the provider "hit",
# and stay quiet for the provider "miss", which comes close.
rule_files: [alerts.yml]

tests:
  - name: PacelineDown
    interval: 1m
    input_series:
      - { series: 'up{job="paceline", provider="hit"}', values: 0x90 }
      - { series: 'up{job="paceline", provider="miss"}', values: 1x88 0 0 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineDown", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineCallsRefused
    interval: 1m
    input_series:
      - { series: 'paceline_attempts_total{provider="hit", result="refused"}', values: 0+6x90 }
      - { series: 'paceline_attempts_total{provider="miss", result="refused"}', values: 0+4x90 }
      - { series: 'paceline_attempts_total{provider="hit", result="accepted"}', values: 0+94x90 }
      - { series: 'paceline_attempts_total{provider="miss", result="accepted"}', values: 0+96x90 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineCallsRefused", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineProviderFailing
    interval: 1m
    input_series:
      - { series: 'paceline_provider_state{provider="hit", state="failing"}', values: 0x80 1 0 1 0 1 0 1 0 1 0 }
      - { series: 'paceline_provider_state{provider="hit", state="down"}', values: 0x80 0 1 0 1 0 1 0 1 0 1 }
      - { series: 'paceline_provider_state{provider="miss", state="down"}', values: 0x86 1x3 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineProviderFailing", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineAllowanceSpent
    interval: 1m
    input_series:
      - { series: 'paceline_provider_state{provider="hit", state="spent"}', values: 0x75 1x14 }
      - { series: 'paceline_provider_state{provider="miss", state="spent"}', values: 0x86 1x3 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineAllowanceSpent", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineProviderPaused
    interval: 1m
    input_series:
      - { series: 'paceline_provider_state{provider="hit", state="paused"}', values: 1x90 }
      - { series: 'paceline_provider_state{provider="miss", state="paused"}', values: 1x90 }
      - { series: 'paceline_paused{provider="hit"}', values: 0x90 }
      - { series: 'paceline_paused{provider="miss"}', values: 1x90 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineProviderPaused", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineUrgentCallsWait
    interval: 1m
    input_series:
      - { series: 'paceline_wait_seconds_bucket{provider="hit", lane="urgent", le="5"}', values: 0+85x90 }
      - { series: 'paceline_wait_seconds_bucket{provider="miss", lane="urgent", le="5"}', values: 0+95x90 }
      - { series: 'paceline_wait_seconds_bucket{provider="hit", lane="urgent", le="10"}', values: 0+100x90 }
      - { series: 'paceline_wait_seconds_bucket{provider="miss", lane="urgent", le="10"}', values: 0+100x90 }
      - { series: 'paceline_wait_seconds_bucket{provider="hit", lane="urgent", le="+Inf"}', values: 0+100x90 }
      - { series: 'paceline_wait_seconds_bucket{provider="miss", lane="urgent", le="+Inf"}', values: 0+100x90 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineUrgentCallsWait", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineCallsDeferred
    interval: 1m
    input_series:
      - { series: 'paceline_calls_total{provider="hit", outcome="defer"}', values: 0+6x90 }
      - { series: 'paceline_calls_total{provider="miss", outcome="defer"}', values: 0+4x90 }
      - { series: 'paceline_calls_total{provider="hit", outcome="success"}', values: 0+94x90 }
      - { series: 'paceline_calls_total{provider="miss", outcome="success"}', values: 0+96x90 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineCallsDeferred", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineWritesInDoubt
    interval: 1m
    input_series:
      - { series: 'paceline_calls_total{provider="hit", outcome="review"}', values: 0x80 1x10 }
      - { series: 'paceline_calls_total{provider="miss", outcome="review"}', values: 0x30 1x60 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineWritesInDoubt", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineQuotaNearlySpent
    interval: 1m
    input_series:
      - { series: 'paceline_quota_remaining{provider="hit"}', values: 4x90 }
      - { series: 'paceline_quota_remaining{provider="miss"}', values: 4x90 }
      - { series: 'paceline_quota_limit{provider="hit"}', values: 100x90 }
      - { series: 'paceline_quota_limit{provider="miss"}', values: 100x90 }
      - { series: 'paceline_quota_reset_seconds{provider="hit"}', values: 3600x90 }
      - { series: 'paceline_quota_reset_seconds{provider="miss"}', values: 60x90 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineQuotaNearlySpent", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineLeftPaused
    interval: 1m
    input_series:
      - { series: 'paceline_paused{provider="hit"}', values: 1x90 }
      - { series: 'paceline_paused{provider="miss"}', values: 0x70 1x20 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineLeftPaused", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineKeyNotWorking
    interval: 1m
    input_series:
      - { series: 'paceline_keys_resting{provider="hit"}', values: 1x90 }
      - { series: 'paceline_keys_resting{provider="miss"}', values: 0x85 1x5 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineKeyNotWorking", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineFleetApart
    interval: 1m
    input_series:
      - { series: 'paceline_fleet_share{provider="hit"}', values: 1x80 0.5x10 }
      - { series: 'paceline_fleet_share{provider="miss"}', values: 0.5x80 1x10 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineFleetApart", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineJobStoreDown
    interval: 1m
    input_series:
      - { series: 'paceline_job_store_up{provider="hit"}', values: 1x80 0x10 }
      - { series: 'paceline_job_store_up{provider="miss"}', values: 0x80 1x10 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineJobStoreDown", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineFinding
    interval: 1m
    input_series:
      - { series: 'paceline_findings{provider="hit", finding="unused_quota"}', values: 1x90 }
      - { series: 'paceline_findings{provider="miss", finding="unused_quota"}', values: 0x45 1x45 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineFinding", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineJobsNeedReview
    interval: 1m
    input_series:
      - { series: 'paceline_jobs{provider="hit", state="review"}', values: 1x90 }
      - { series: 'paceline_jobs{provider="miss", state="review"}', values: 1x80 0x10 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineJobsNeedReview", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineJobsStopped
    interval: 1m
    input_series:
      - { series: 'paceline_jobs{provider="hit", state="stopped"}', values: 0x80 1x10 }
      - { series: 'paceline_jobs{provider="miss", state="stopped"}', values: 0x30 1x60 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineJobsStopped", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]

  - name: PacelineJobsWaitTooLong
    interval: 1m
    input_series:
      - { series: 'paceline_oldest_job_age_seconds{provider="hit", state="waiting"}', values: 83000+60x90 }
      - { series: 'paceline_oldest_job_age_seconds{provider="miss", state="waiting"}', values: 80000+60x90 }
    promql_expr_test:
      - expr: count by (provider) (ALERTS{alertname="PacelineJobsWaitTooLong", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{ labels: '{provider="hit"}', value: 1 }]
