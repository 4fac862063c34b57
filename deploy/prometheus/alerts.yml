# Alerts for Paceline. PacelineDown expects the scrape job to be named "paceline".
groups:
  - name: paceline
    rules:
      - alert: PacelineDown
        expr: up{job="paceline"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Programs that call through it cannot reach their providers. Read its log."

      - alert: PacelineCallsRefused
        expr: |
          sum without (result) (rate(paceline_attempts_total{result="refused"}[10m]))
            / sum without (result) (rate(paceline_attempts_total[10m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} refuses over 5% of attempts"
          description: "Lower `limits`, or look for another user of the key. The dashboard explains the last refusals."

      # These go by the state that the dashboard shows, over a few minutes, since it can come and go.
      - alert: PacelineProviderFailing
        expr: sum without (state) (avg_over_time(paceline_provider_state{state=~"failing|down"}[10m])) > 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.provider }} is failing or down"
          description: "`paceline status` gives the cause. Check the provider's status page, the network and the key."

      - alert: PacelineAllowanceSpent
        expr: sum without (state) (avg_over_time(paceline_provider_state{state="spent"}[10m])) > 0.5
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A limit, quota or budget of {{ $labels.provider }} is spent"
          description: "`paceline status` says which and until when, and `paceline usage` who spent it."

      - alert: PacelineProviderPaused
        expr: sum without (state) (avg_over_time(paceline_provider_state{state="paused"}[10m])) > 0.9 unless paceline_paused == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Calls to {{ $labels.provider }} are paused"
          description: "`paceline status` says why and until when. `paceline reset` lifts a pause after a refusal."

      - alert: PacelineUrgentCallsWait
        expr: histogram_quantile(0.9, rate(paceline_wait_seconds_bucket{lane="urgent"}[10m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Urgent calls to {{ $labels.provider }} wait over 5 s"
          description: "Move work to a lower lane, or get a higher limit."

      - alert: PacelineCallsDeferred
        expr: |
          sum without (outcome) (rate(paceline_calls_total{outcome="defer"}[10m]))
            / sum without (outcome) (rate(paceline_calls_total[10m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of calls to {{ $labels.provider }} are turned away"
          description: "Raise `max_wait`, or send the work as jobs."

      - alert: PacelineWritesInDoubt
        expr: increase(paceline_calls_total{outcome="review"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A write to {{ $labels.provider }} may or may not have happened"
          description: "Check at the provider, and set `idempotency` where it is honoured."

      - alert: PacelineQuotaNearlySpent
        expr: paceline_quota_remaining / paceline_quota_limit < 0.05 and paceline_quota_reset_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The quota {{ $labels.quota }} of {{ $labels.provider }} is nearly spent"
          description: "Send work that can wait in the `bulk` lane, which leaves a reserve."

      - alert: PacelineLeftPaused
        expr: paceline_paused == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} is still paused by an operator"
          description: "Resume it on the dashboard."

      - alert: PacelineKeyNotWorking
        expr: paceline_keys_resting > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A key of {{ $labels.provider }} does not work"
          description: "`paceline status` names the key and its problem."

      - alert: PacelineFleetApart
        expr: paceline_fleet_share < 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Only a part of the limits of {{ $labels.provider }} can be used"
          description: "Redis or a gateway is lost. `paceline status` shows the mode of each gateway."

      - alert: PacelineFinding
        expr: paceline_findings{finding!="jobs_in_review"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.provider }} has the finding {{ $labels.finding }}"
          description: "`paceline status` says what to change."

      - alert: PacelineJobStoreDown
        expr: paceline_job_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Jobs for {{ $labels.provider }} can be neither stored nor sent"
          description: "The gateway's log says why PostgreSQL or the data folder cannot be used."

      - alert: PacelineJobsNeedReview
        expr: paceline_jobs{state="review"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Jobs for {{ $labels.provider }} wait for review"
          description: "Check at the provider, then resolve or retry each on the dashboard."

      - alert: PacelineJobsStopped
        expr: delta(paceline_jobs{state="stopped"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs for {{ $labels.provider }} have stopped"
          description: "`paceline jobs list --state stopped` says why. Mend the cause, then retry them."

      - alert: PacelineJobsWaitTooLong
        # Raise this if you schedule jobs further ahead with Paceline-Not-Before.
        expr: paceline_oldest_job_age_seconds{state="waiting"} > 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A job for {{ $labels.provider }} has waited for over a day"
          description: "Look for a spent quota, or a job in review that it is ordered after."
