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
          runbook_url: docs/runbooks.md#berthunavailable

      - alert: BerthViewStale
        expr: berth_view_fresh == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Berth cannot keep up with {{ $labels.kind }}.
          description: Its log says why the watch fails. Check its rights and the API server.
          runbook_url: docs/runbooks.md#berthviewstale

      - alert: BerthSlow
        # The scheduler gives up after 5 s.
        expr: |
          histogram_quantile(0.99, sum by (le, verb) (
            rate(berth_request_duration_seconds_bucket[5m])
          )) > 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Berth takes more than 2 s to answer {{ $labels.verb }}.
          description: Check its CPU and the API server's latency.
          runbook_url: docs/runbooks.md#berthslow

      - alert: BerthWritesFailing
        expr: sum by (kind) (rate(berth_writes_total{outcome="error"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Berth's {{ $labels.kind }} writes keep failing.
          description: Its log has the API server's answer. Check its rights and the admission webhooks.
          runbook_url: docs/runbooks.md#berthwritesfailing

      - alert: BerthUnreadableObjects
        expr: max by (kind) (berth_unreadable_objects) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Berth cannot read {{ $value }} of the {{ $labels.kind }}.
          description: "`berth doctor` names them."
          runbook_url: docs/runbooks.md#berthunreadableobjects

      - alert: BerthPodsWaiting
        expr: max(berth_waiting_pods) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Berth has been keeping pods waiting for 15 minutes.
          description: Run "berth explain" on a Pending pod.
          runbook_url: docs/runbooks.md#berthpodswaiting

      - alert: BerthPoolNearlyFull
        expr: |
          min by (node, pool, source) (berth_pool_available_bytes / (berth_pool_size_bytes > 0)) < 0.1
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.node }} has {{ $value | humanizePercentage }} left.
          description: Its volumes have little space to grow. Run "berth pools --node {{ $labels.node }} --claims".
          runbook_url: docs/runbooks.md#berthpoolnearlyfull

      - alert: BerthDriverRefusals
        expr: max(increase(berth_driver_refusals_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A driver refused a volume on the node that was chosen for it.
          description: Something else uses the pool, or the class needs a multiplier or headroom. Run "berth doctor".
          runbook_url: docs/runbooks.md#berthdriverrefusals

      - alert: BerthClaimProblems
        expr: max by (problem) (berth_claim_problems{problem!~"NodeGone|NodeReimaged|NodeUnreachable"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Claims need attention ({{ $labels.problem }}).
          description: Run "berth doctor" for their names and the fix.
          runbook_url: docs/runbooks.md#berthclaimproblems

      - alert: BerthNodeLost
        expr: max by (problem) (berth_claim_problems{problem=~"NodeGone|NodeReimaged"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} claims have lost their node ({{ $labels.problem }})."
          description: Their pods wait. Run "berth doctor" for the node, and then "berth release" on it.
          runbook_url: docs/runbooks.md#berthnodelost

      - alert: BerthNodeUnreachable
        expr: max(berth_claim_problems{problem="NodeUnreachable"}) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} claims are on nodes that do not answer."
          description: Their data may be intact. Run "berth doctor" for the nodes, and bring them back.
          runbook_url: docs/runbooks.md#berthnodeunreachable

      - alert: BerthVolumesCannotGrow
        expr: max(berth_pool_problems{problem="PoolFull"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} pools are too full for their volumes to grow."
          description: Run "berth doctor" for their names, and add disk before a volume fills up.
          runbook_url: docs/runbooks.md#berthvolumescannotgrow

      - alert: BerthPoolBroken
        expr: max(berth_pool_problems{problem="PoolBroken"}) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} pools have a fault, such as a missing disk."
          description: Run "berth doctor" for their names.
          runbook_url: docs/runbooks.md#berthpoolbroken

      - alert: BerthSpaceUnused
        expr: sum(max by (node, pool, source) (berth_pool_unused_bytes)) > 0 and on () max(berth_waiting_pods) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pods wait, and {{ $value | humanize1024 }}B are in volumes that nothing uses.
          description: Run "berth pools --claims" to see those volumes.
          runbook_url: docs/runbooks.md#berthspaceunused

      - alert: BerthCertificateExpiring
        expr: berth_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Berth's certificate expires within 14 days.
          description: Renew its Secret or, if Berth made the certificate itself, delete the pod.
          runbook_url: docs/runbooks.md#berthcertificateexpiring

      - alert: BerthClientCertificateExpiring
        # It is copied to each control-plane node by hand, so the notice is longer.
        expr: min(berth_client_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The scheduler's client certificate expires within 30 days.
          description: After that it cannot call Berth. Copy a new one to each control-plane node.
          runbook_url: docs/runbooks.md#berthclientcertificateexpiring

      - alert: BerthNotCalled
        expr: max(berth_schedulers_skipping) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A scheduler places local volumes without calling Berth.
          description: Run "berth doctor" for its name, and read its log.
          runbook_url: docs/runbooks.md#berthnotcalled

      - alert: BerthCertificateRejected
        expr: increase(berth_certificate_reload_failures_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: Berth could not load a new certificate.
          description: It still uses the old one, but would not start again. Mend the Secret.
          runbook_url: docs/runbooks.md#berthcertificaterejected
