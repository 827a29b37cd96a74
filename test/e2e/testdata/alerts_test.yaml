# For promtool test rules. rules.yaml is the spec of config/monitoring/alerts.yaml.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a stop alerts in the service's namespace, through a retry and a change of leader, until it is over
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_trouble{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="stopped",cause="OutOfCPU",blame="node"}'
        values: _x10 1x4 stale _ _ 1x1 stale
      - series: 'kn_revision_guard_revision_trouble{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="retrying",cause="OutOfCPU",blame="node"}'
        values: _x15 1x2 stale
      - series: 'kn_revision_guard_revision_trouble{pod="b",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="stopped",cause="OutOfCPU",blame="node"}'
        values: _x21 1x18 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: RevisionGuardStoppedRevision}
      - eval_time: 10m
        alertname: RevisionGuardStoppedRevision
        exp_alerts: &stopped
          - exp_labels: {severity: warning, cause: OutOfCPU, blame: node, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart has a revision scaled to zero, because its pods keep failing: OutOfCPU."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#a-revision-is-stopped
      - {eval_time: 10m, alertname: RevisionGuardCappedRevision}
      - {eval_time: 17m, alertname: RevisionGuardStoppedRevision, exp_alerts: *stopped}
      - {eval_time: 20m, alertname: RevisionGuardStoppedRevision, exp_alerts: *stopped}
      - {eval_time: 22m, alertname: RevisionGuardStoppedRevision, exp_alerts: *stopped}
      - {eval_time: 39m, alertname: RevisionGuardStoppedRevision, exp_alerts: *stopped}
      - {eval_time: 45m, alertname: RevisionGuardStoppedRevision}

  - name: a cap alerts, and is no stop
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_trouble{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="capped",cause="OutOfCPU",blame="node"}'
        values: _x10 1x9 stale
    alert_rule_test:
      - eval_time: 10m
        alertname: RevisionGuardCappedRevision
        exp_alerts:
          - exp_labels: {severity: warning, cause: OutOfCPU, blame: node, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart still serves, but cannot scale up, because its new pods keep failing: OutOfCPU."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#a-revision-is-stopped
      - {eval_time: 10m, alertname: RevisionGuardStoppedRevision}
      - {eval_time: 25m, alertname: RevisionGuardCappedRevision}

  - name: an outage alerts after a minute, though its cause has changed
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_unavailable_seconds{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="failing",cause="CrashLoop",blame="workload"}'
        values: 30 stale
      - series: 'kn_revision_guard_revision_unavailable_seconds{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="stopped",cause="OutOfCPU",blame="node"}'
        values: _ 90 150 stale
    alert_rule_test:
      - {eval_time: 0m, alertname: RevisionGuardNoReadyPod}
      - eval_time: 1m
        alertname: RevisionGuardNoReadyPod
        exp_alerts:
          - exp_labels: {severity: critical, cause: OutOfCPU, blame: node, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart has traffic and no Ready pod: OutOfCPU."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#traffic-with-no-ready-pod
      - {eval_time: 5m, alertname: RevisionGuardNoReadyPod}

  - name: an outage goes on alerting when a crash loop is Ready for a moment
    interval: 30s
    input_series:
      - series: 'kn_revision_guard_revision_unavailable_seconds{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="failing",cause="CrashLoop",blame="workload"}'
        values: 10+30x4 stale 10+30x4
    alert_rule_test:
      - eval_time: 3m
        alertname: RevisionGuardNoReadyPod
        exp_alerts: &crashing
          - exp_labels: {severity: critical, cause: CrashLoop, blame: workload, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart has traffic and no Ready pod: CrashLoop."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#traffic-with-no-ready-pod
      - {eval_time: 4m, alertname: RevisionGuardNoReadyPod, exp_alerts: *crashing}

  - name: an outage with no failed pod alerts with no cause
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_unavailable_seconds{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="healthy"}'
        values: 90
    alert_rule_test:
      - eval_time: 0m
        alertname: RevisionGuardNoReadyPod
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart has traffic and no Ready pod."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#traffic-with-no-ready-pod

  - name: slow failures alert after half an hour, whatever their causes, and one burst, a hold or two lone failures do not
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_failures_per_minute{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="failing",cause="CrashLoop",blame="workload"}'
        values: 0.2x14 stale
      - series: 'kn_revision_guard_revision_failures_per_minute{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="failing",cause="OutOfCPU",blame="node"}'
        values: _x15 0.1x24 stale
      - series: 'kn_revision_guard_revision_failures_per_minute{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="burst",state="failing",cause="OutOfCPU",blame="node"}'
        values: 3x9 0x30
      - series: 'kn_revision_guard_revision_failures_per_minute{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="held",state="stopped",cause="OutOfCPU",blame="node"}'
        values: 1x40
      # The second of two failures leaves a revision failing for failure-window.
      - series: 'kn_revision_guard_revision_failures_per_minute{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="twice",state="failing",cause="CrashLoop",blame="workload"}'
        values: 0.05x30 stale
    alert_rule_test:
      - {eval_time: 30m, alertname: RevisionGuardKeepsFailing}
      - eval_time: 35m
        alertname: RevisionGuardKeepsFailing
        exp_alerts:
          - exp_labels: {severity: warning, cause: OutOfCPU, blame: node, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart is not held, but its pods have kept failing for over half an hour: OutOfCPU."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#a-revision-keeps-failing-slowly
      - {eval_time: 41m, alertname: RevisionGuardKeepsFailing}

  - name: a dry run says what it would do
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_dry_run{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="failing",cause="OutOfCPU",blame="node",action="stop"}'
        values: 1x2 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: RevisionGuardDryRun
        exp_alerts:
          - exp_labels: {severity: info, cause: OutOfCPU, blame: node, action: stop, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart has failing pods: OutOfCPU. Only a dry run keeps the guard from a stop."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/roll-out.md#try-it-in-dry-run
      - {eval_time: 8m, alertname: RevisionGuardDryRun}

  - name: a rollback alerts its owner, and one that was given up alerts too
    interval: 1m
    input_series:
      - series: 'kn_revision_guard_revision_rolled_back{pod="a",namespace="knative-serving",k8s_namespace_name="shop",kn_service_name="cart",kn_revision_name="cart-00002",state="stopped",cause="CrashLoop",blame="workload"}'
        values: _x5 1x9 stale
      - {series: 'kn_revision_guard_rollbacks_total{pod="a",state="done"}', values: 0x4 1x45}
      - {series: 'kn_revision_guard_rollbacks_total{pod="a",state="abandoned"}', values: 0x19 1x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: RevisionGuardRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, cause: CrashLoop, blame: workload, namespace: shop, service: cart, revision: cart-00002,
              k8s_namespace_name: shop, kn_service_name: cart, kn_revision_name: cart-00002}
            exp_annotations:
              summary: "Service shop/cart was rolled back to an older revision, because its release failed: CrashLoop."
              description: "For the fix, run: kn revision guard why cart-00002 -n shop"
              runbook: docs/runbook.md#a-release-was-rolled-back
      - {eval_time: 5m, alertname: RevisionGuardRollbackAbandoned}
      - {eval_time: 20m, alertname: RevisionGuardRolledBack}
      - eval_time: 20m
        alertname: RevisionGuardRollbackAbandoned
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A rollback was given up, so traffic may be on a failing revision.
              description: "To see which, run: kubectl get events -A --field-selector reason=RollbackAbandoned"
              runbook: docs/runbook.md#a-release-was-rolled-back
      - {eval_time: 40m, alertname: RevisionGuardRollbackAbandoned}

  - name: the limit on series alerts while it is reached
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_revisions_unlisted{pod="a"}', values: 0 12 0}
      - {series: 'kn_revision_guard_revisions_unlisted{pod="b"}', values: 0x2}
    alert_rule_test:
      - {eval_time: 0m, alertname: RevisionGuardRevisionsUnlisted}
      - eval_time: 1m
        alertname: RevisionGuardRevisionsUnlisted
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: So many revisions are in trouble that some have no series, and so no alert.
              description: "To see them all, run: kn revision guard status -A"
      - {eval_time: 2m, alertname: RevisionGuardRevisionsUnlisted}

  - name: a change of leader is no outage
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_leader{pod="a"}', values: 1x39 stale}
      - {series: 'kn_revision_guard_leader{pod="b"}', values: 0x40 1x29}
    alert_rule_test:
      - {eval_time: 40m, alertname: RevisionGuardDown}
      - {eval_time: 43m, alertname: RevisionGuardDown}

  - name: a standby that never takes over is an outage
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_leader{pod="a"}', values: 1x4 stale}
      - {series: 'kn_revision_guard_leader{pod="b"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: RevisionGuardDown}
      - eval_time: 7m
        alertname: RevisionGuardDown
        exp_alerts: &down
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Revision Guard replica leads, so no storm is stopped and no hold is retried.
              description: "If its pods are up, check the scrape. Run: kubectl -n knative-serving logs deployment/revision-guard"

  - name: no metrics at all is an outage and nothing else
    interval: 1m
    alert_rule_test:
      - {eval_time: 2m, alertname: RevisionGuardDown, exp_alerts: *down}
      - {eval_time: 2m, alertname: RevisionGuardBadConfig}
      - {eval_time: 2m, alertname: RevisionGuardStoppedRevision}

  - name: an unreachable webhook alerts through a change of leader, unless it passes at once
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_webhook_reachable{pod="a"}', values: 1 0 1 0 0 0 0 0 stale}
      - {series: 'kn_revision_guard_webhook_reachable{pod="b"}', values: _x9 0 0 1}
    alert_rule_test:
      - {eval_time: 2m, alertname: RevisionGuardWebhookUnreachable}
      - eval_time: 6m
        alertname: RevisionGuardWebhookUnreachable
        exp_alerts: &unreachable
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The API server does not reach Revision Guard's webhook, so no pod is steered or paced.
              description: "The leader's log names the fix. Run: kubectl -n knative-serving logs -l app.kubernetes.io/name=revision-guard --tail=-1 | grep webhook"
              runbook: docs/runbook.md#the-webhook-is-unreachable
      - {eval_time: 8m, alertname: RevisionGuardWebhookUnreachable, exp_alerts: *unreachable}
      - {eval_time: 9m, alertname: RevisionGuardWebhookUnreachable, exp_alerts: *unreachable}
      - {eval_time: 11m, alertname: RevisionGuardWebhookUnreachable}

  - name: a bad config alerts once for both replicas, unless it is mended at once
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_config_valid{pod="a"}', values: 1 0 1 1 0 0 0 1}
      - {series: 'kn_revision_guard_config_valid{pod="b"}', values: 1 0 1 1 0 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: RevisionGuardBadConfig}
      - eval_time: 6m
        alertname: RevisionGuardBadConfig
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The ConfigMap config-revision-guard has a bad value or an unknown key.
              description: "To see which, run: kn revision guard config check"
      - {eval_time: 7m, alertname: RevisionGuardBadConfig}

  - name: a quarantine alerts while it lasts, and so does one that no scrape saw
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_quarantines_total{pod="a"}', values: 0x9 1x29 2x59}
      - {series: 'kn_revision_guard_quarantines_total{pod="b"}', values: 0x99}
      - {series: 'kn_revision_guard_nodes{pod="a",state="quarantined"}', values: 0x39 1x29 0x29}
      - {series: 'kn_revision_guard_nodes{pod="b",state="quarantined"}', values: 0x99}
      - {series: 'kn_revision_guard_nodes{pod="a",state="dry-run"}', values: 1x99}
    alert_rule_test:
      - {eval_time: 9m, alertname: RevisionGuardNodeQuarantined}
      - eval_time: 10m
        alertname: RevisionGuardNodeQuarantined
        exp_alerts: &quarantined
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A node was tainted because it keeps rejecting pods.
              description: "To see which and why, run: kn revision guard nodes"
      - {eval_time: 30m, alertname: RevisionGuardNodeQuarantined}
      - {eval_time: 41m, alertname: RevisionGuardNodeQuarantined, exp_alerts: *quarantined}
      - {eval_time: 65m, alertname: RevisionGuardNodeQuarantined, exp_alerts: *quarantined}
      - {eval_time: 71m, alertname: RevisionGuardNodeQuarantined}

  - name: an exhausted budget and an overdue taint alert, unless they pass at once
    interval: 1m
    input_series:
      - {series: 'kn_revision_guard_nodes{pod="a",state="over-budget"}', values: 0 2 0 2 2 0 0 0 0 0}
      - {series: 'kn_revision_guard_nodes{pod="a",state="overdue"}', values: 0 1 0 0 0 1 1 1 0 0}
      - {series: 'kn_revision_guard_nodes{pod="b",state="overdue"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: RevisionGuardQuarantineBudgetExhausted}
      - eval_time: 4m
        alertname: RevisionGuardQuarantineBudgetExhausted
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More nodes reject pods than max-quarantined-nodes allows, so the nodes may not be the cause.
              description: "To see which, run: kn revision guard nodes"
      - {eval_time: 1m, alertname: RevisionGuardTaintOverdue}
      - eval_time: 7m
        alertname: RevisionGuardTaintOverdue
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The guard cannot lift a quarantine that is over, so the node still gets no new pods.
              description: "The Node's Events say why. To lift it yourself, run: kn revision guard release --force --node NODE"
      - {eval_time: 8m, alertname: RevisionGuardTaintOverdue}
