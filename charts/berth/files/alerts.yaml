groups:
  - name: berth
    rules:
      - alert: BerthUnavailable
        expr: absent(berth_ready == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Berth is ready.
          description: Pods wait, or go unchecked if the cluster's own scheduler calls Berth. Read Berth's log.

      - alert: BerthViewStale
        expr: berth_view_fresh == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Berth cannot keep up with {{ $labels.kind }}.
          description: Its log says why the watch fails. Check its rights and the API server.

      - alert: BerthSlow
        # The scheduler gives up after 5 s. The answers to people, under /v1, may take longer.
        expr: |
          histogram_quantile(0.99, sum by (le, verb) (
            rate(berth_request_duration_seconds_bucket{verb=~"filter|prioritize|preempt|bind"}[5m])
          )) > 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Berth takes more than 2 s to answer {{ $labels.verb }}.
          description: Check its CPU and the API server's latency.

      - alert: BerthWritesFailing
        expr: sum by (kind) (rate(berth_writes_total{outcome="error"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Berth's {{ $labels.kind }} writes keep failing.
          description: Its log has the API server's answer. Check its rights and the admission webhooks.

      - alert: BerthUnreadableObjects
        expr: max by (kind) (berth_unreadable_objects) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Berth cannot read {{ $value }} of the {{ $labels.kind }}.
          description: "`berth doctor` names them."

      - alert: BerthPodsWaiting
        expr: max(berth_waiting_pods) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Berth has been keeping pods waiting for 15 minutes.
          description: Run "berth explain" on a Pending pod.

      - alert: BerthPoolNearlyFull
        expr: |
          min by (node, pool, source) (berth_pool_available_bytes / (berth_pool_size_bytes > 0)) < 0.1
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.node }} has {{ $value | humanizePercentage }} left.
          description: Its volumes have little room to grow. Run "berth pools --node {{ $labels.node }} --claims".

      - alert: BerthDriverRefusals
        expr: max(increase(berth_driver_refusals_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A driver refused a volume on the node that was chosen for it.
          description: Something else uses the pool, or the class needs a multiplier or headroom. Run "berth doctor".

      - alert: BerthClaimProblems
        expr: max by (problem) (berth_claim_problems) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Claims need attention ({{ $labels.problem }}).
          description: Run "berth doctor" for their names and the fix.

      - alert: BerthCertificateExpiring
        expr: berth_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Berth's certificate expires within 14 days.
          description: Renew its Secret or, if Berth made the certificate itself, delete the pod.

      - alert: BerthCertificateRejected
        expr: increase(berth_certificate_reload_failures_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: Berth could not load a new certificate.
          description: It still uses the old one, but would not start again. Mend the Secret.
