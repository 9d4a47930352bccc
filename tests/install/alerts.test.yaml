# promtool test rules tests/install/alerts.test.yaml
# A case without exp_alerts says that the alert is quiet at that time.
rule_files: [../../charts/berth/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one ready Berth is enough
    interval: 1m
    input_series:
      - {series: 'berth_ready{pod="a"}', values: 0x30}
      - {series: 'berth_ready{pod="b"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: BerthUnavailable, eval_time: 14m}
      - alertname: BerthUnavailable
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Berth is ready.
              description: Pods wait, or go unchecked if the cluster's own scheduler calls Berth. Read Berth's log.
              runbook_url: docs/runbooks.md#berthunavailable

  - name: no Berth is scraped at all
    interval: 1m
    alert_rule_test:
      - {alertname: BerthUnavailable, eval_time: 4m}
      - alertname: BerthUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Berth is ready.
              description: Pods wait, or go unchecked if the cluster's own scheduler calls Berth. Read Berth's log.
              runbook_url: docs/runbooks.md#berthunavailable

  - name: a short lapse is forgiven
    interval: 1m
    input_series:
      - {series: 'berth_view_fresh{kind="pods"}', values: 1 0 0 1x7 0x10}
      - {series: 'berth_view_fresh{kind="nodes"}', values: 1x30}
    alert_rule_test:
      - {alertname: BerthViewStale, eval_time: 3m}
      - alertname: BerthViewStale
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, kind: pods}
            exp_annotations:
              summary: Berth cannot keep up with pods.
              description: Its log says why the watch fails. Check its rights and the API server.
              runbook_url: docs/runbooks.md#berthviewstale

  - name: only the verb that is slow is named
    interval: 1m
    input_series:
      - {series: 'berth_request_duration_seconds_bucket{verb="filter", le="1"}', values: 0x30}
      - {series: 'berth_request_duration_seconds_bucket{verb="filter", le="5"}', values: 0+10x30}
      - {series: 'berth_request_duration_seconds_bucket{verb="filter", le="+Inf"}', values: 0+10x30}
      - {series: 'berth_request_duration_seconds_bucket{verb="bind", le="1"}', values: 0+10x30}
      - {series: 'berth_request_duration_seconds_bucket{verb="bind", le="5"}', values: 0+10x30}
      - {series: 'berth_request_duration_seconds_bucket{verb="bind", le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: BerthSlow, eval_time: 5m}
      - alertname: BerthSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, verb: filter}
            exp_annotations:
              summary: Berth takes more than 2 s to answer filter.
              description: Check its CPU and the API server's latency.
              runbook_url: docs/runbooks.md#berthslow

  - name: conflicts are not failures
    interval: 1m
    input_series:
      - {series: 'berth_writes_total{kind="record", outcome="error"}', values: 0+1x30}
      - {series: 'berth_writes_total{kind="bind", outcome="conflict"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: BerthWritesFailing, eval_time: 5m}
      - alertname: BerthWritesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, kind: record}
            exp_annotations:
              summary: Berth's record writes keep failing.
              description: Its log has the API server's answer. Check its rights and the admission webhooks.
              runbook_url: docs/runbooks.md#berthwritesfailing

  - name: two Berths give one alert
    interval: 1m
    input_series:
      - {series: 'berth_unreadable_objects{pod="a", kind="lvmnodes"}', values: 2x30}
      - {series: 'berth_unreadable_objects{pod="b", kind="lvmnodes"}', values: 2x30}
      - {series: 'berth_unreadable_objects{pod="a", kind="pods"}', values: 0x30}
    alert_rule_test:
      - {alertname: BerthUnreadableObjects, eval_time: 10m}
      - alertname: BerthUnreadableObjects
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, kind: lvmnodes}
            exp_annotations:
              summary: Berth cannot read 2 of the lvmnodes.
              description: "`berth doctor` names them."
              runbook_url: docs/runbooks.md#berthunreadableobjects

  - name: only the leader knows of waiting pods
    interval: 1m
    input_series:
      - {series: 'berth_waiting_pods{pod="a"}', values: 0x30}
      - {series: 'berth_waiting_pods{pod="b"}', values: 3x30}
    alert_rule_test:
      - {alertname: BerthPodsWaiting, eval_time: 10m}
      - alertname: BerthPodsWaiting
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Berth has been keeping pods waiting for 15 minutes.
              description: Run "berth explain" on a Pending pod.
              runbook_url: docs/runbooks.md#berthpodswaiting

  - name: roomy pools and pools of no size are left out
    interval: 1m
    input_series:
      - {series: 'berth_pool_available_bytes{node="full", pool="ssd", source="topolvm"}', values: 5x40}
      - {series: 'berth_pool_size_bytes{node="full", pool="ssd", source="topolvm"}', values: 100x40}
      - {series: 'berth_pool_available_bytes{node="roomy", pool="ssd", source="topolvm"}', values: 50x40}
      - {series: 'berth_pool_size_bytes{node="roomy", pool="ssd", source="topolvm"}', values: 100x40}
      - {series: 'berth_pool_available_bytes{node="empty", pool="ssd", source="topolvm"}', values: 0x40}
      - {series: 'berth_pool_size_bytes{node="empty", pool="ssd", source="topolvm"}', values: 0x40}
    alert_rule_test:
      - {alertname: BerthPoolNearlyFull, eval_time: 20m}
      - alertname: BerthPoolNearlyFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, node: full, pool: ssd, source: topolvm}
            exp_annotations:
              summary: Pool ssd on full has 5% left.
              description: Its volumes have little space to grow. Run "berth pools --node full --claims".
              runbook_url: docs/runbooks.md#berthpoolnearlyfull

  - name: one refusal is enough
    interval: 1m
    input_series:
      - {series: 'berth_driver_refusals_total', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: BerthDriverRefusals, eval_time: 9m}
      - alertname: BerthDriverRefusals
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A driver refused a volume on the node that was chosen for it.
              description: Something else uses the pool, or the class needs a multiplier or headroom. Run "berth doctor".
              runbook_url: docs/runbooks.md#berthdriverrefusals

  - name: each kind of problem has its alert
    interval: 1m
    input_series:
      - {series: 'berth_claim_problems{problem="stranded"}', values: 1x30}
      - {series: 'berth_claim_problems{problem="impossible"}', values: 0x30}
    alert_rule_test:
      - {alertname: BerthClaimProblems, eval_time: 10m}
      - alertname: BerthClaimProblems
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, problem: stranded}
            exp_annotations:
              summary: Claims need attention (stranded).
              description: Run "berth doctor" for their names and the fix.
              runbook_url: docs/runbooks.md#berthclaimproblems

  - name: 13 days are too few, 15 are enough
    interval: 1m
    input_series:
      - {series: 'berth_certificate_expiry_timestamp_seconds{pod="a"}', values: 1123200x30}
      - {series: 'berth_certificate_expiry_timestamp_seconds{pod="b"}', values: 1296000x30}
    alert_rule_test:
      - {alertname: BerthCertificateExpiring, eval_time: 10m}
      - alertname: BerthCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations:
              summary: Berth's certificate expires within 14 days.
              description: Renew its Secret or, if Berth made the certificate itself, delete the pod.
              runbook_url: docs/runbooks.md#berthcertificateexpiring

  - name: a client certificate counts once a scheduler has shown it
    interval: 1m
    input_series:
      - {series: 'berth_client_certificate_expiry_timestamp_seconds{pod="a"}', values: 0x20 2000000x20}
      - {series: 'berth_client_certificate_expiry_timestamp_seconds{pod="b"}', values: 9000000x40}
    alert_rule_test:
      - {alertname: BerthClientCertificateExpiring, eval_time: 30m}
      - alertname: BerthClientCertificateExpiring
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The scheduler's client certificate expires within 30 days.
              description: After that it cannot call Berth. Copy a new one to each control-plane node.
              runbook_url: docs/runbooks.md#berthclientcertificateexpiring

  - name: a scheduler goes on without Berth
    interval: 1m
    input_series:
      - {series: 'berth_schedulers_skipping', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: BerthNotCalled, eval_time: 15m}
      - alertname: BerthNotCalled
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A scheduler places local volumes without calling Berth.
              description: Run "berth doctor" for its name, and read its log.
              runbook_url: docs/runbooks.md#berthnotcalled

  - name: one failed reload is enough
    interval: 1m
    input_series:
      - {series: 'berth_certificate_reload_failures_total', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: BerthCertificateRejected, eval_time: 9m}
      - alertname: BerthCertificateRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Berth could not load a new certificate.
              description: It still uses the old one, but would not start again. Mend the Secret.
              runbook_url: docs/runbooks.md#berthcertificaterejected

  - name: a lost node has an alert of its own
    interval: 1m
    input_series:
      - {series: 'berth_claim_problems{problem="NodeGone"}', values: 2x30}
    alert_rule_test:
      - {alertname: BerthNodeLost, eval_time: 4m}
      - alertname: BerthNodeLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, problem: NodeGone}
            exp_annotations:
              summary: 2 claims have lost their node (NodeGone).
              description: Their pods wait. Run "berth doctor" for the node, and then "berth release" on it.
              runbook_url: docs/runbooks.md#berthnodelost
      - {alertname: BerthClaimProblems, eval_time: 20m}

  - name: a reboot is forgiven
    interval: 1m
    input_series:
      - {series: 'berth_claim_problems{problem="NodeUnreachable"}', values: 3x8 0 3x20}
    alert_rule_test:
      - {alertname: BerthNodeUnreachable, eval_time: 15m}
      - alertname: BerthNodeUnreachable
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 3 claims are on nodes that do not answer.
              description: Their data may be intact. Run "berth doctor" for the nodes, and bring them back.
              runbook_url: docs/runbooks.md#berthnodeunreachable

  - name: full pools give one alert
    interval: 1m
    input_series:
      - {series: 'berth_pool_problems{problem="PoolFull"}', values: 4x40}
    alert_rule_test:
      - {alertname: BerthVolumesCannotGrow, eval_time: 20m}
      - alertname: BerthVolumesCannotGrow
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 4 pools are too full for their volumes to grow.
              description: Run "berth doctor" for their names, and add disk before a volume fills up.
              runbook_url: docs/runbooks.md#berthvolumescannotgrow
      - {alertname: BerthPoolBroken, eval_time: 31m}

  - name: broken pools give one alert
    interval: 1m
    input_series:
      - {series: 'berth_pool_problems{problem="PoolBroken"}', values: 2x40}
    alert_rule_test:
      - {alertname: BerthPoolBroken, eval_time: 9m}
      - alertname: BerthPoolBroken
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 2 pools have a fault, such as a missing disk.
              description: Run "berth doctor" for their names.
              runbook_url: docs/runbooks.md#berthpoolbroken

  - name: unused space matters only while pods wait
    interval: 1m
    input_series:
      - {series: 'berth_pool_unused_bytes{node="a", pool="ssd", source="topolvm"}', values: 1073741824x80}
      - {series: 'berth_waiting_pods', values: 0x39 1x40}
    alert_rule_test:
      - {alertname: BerthSpaceUnused, eval_time: 39m}
      - alertname: BerthSpaceUnused
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Pods wait, and 1GiB are in volumes that nothing uses.
              description: Run "berth pools --claims" to see those volumes.
              runbook_url: docs/runbooks.md#berthspaceunused
