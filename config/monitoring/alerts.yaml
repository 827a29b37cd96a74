# Optional, for the Prometheus Operator. All that follows "spec:" is also a plain rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
spec:
  groups:
    - name: revision-guard
      rules:
        # The first alerts are about one revision, and have the labels namespace, service and revision to route by.
        # The guard times an outage itself. With "for", each change of cause would start the clock again.
        # The range keeps the alert firing when a crash loop is Ready for a moment, and through a change of leader.
        - alert: RevisionGuardNoReadyPod
          expr: |
            max by (k8s_namespace_name, kn_service_name, kn_revision_name, cause, blame)
              (max_over_time(kn_revision_guard_revision_unavailable_seconds[2m])) > 60
          labels:
            severity: critical
            namespace: "{{ $labels.k8s_namespace_name }}"
            service: "{{ $labels.kn_service_name }}"
            revision: "{{ $labels.kn_revision_name }}"
          annotations:
            summary: "Service {{ $labels.k8s_namespace_name }}/{{ $labels.kn_service_name }} has traffic and no Ready pod{{ with $labels.cause }}: {{ . }}{{ end }}."
            description: "For the fix, run: kn revision guard why {{ $labels.kn_revision_name }} -n {{ $labels.k8s_namespace_name }}"
            runbook: docs/runbook.md#traffic-with-no-ready-pod

        # The range keeps an alert firing through retries and through a change of leader.
        - alert: RevisionGuardStoppedRevision
          expr: |
            max by (k8s_namespace_name, kn_service_name, kn_revision_name, cause, blame)
              (max_over_time(kn_revision_guard_revision_trouble{state="stopped"}[5m]))
          labels:
            severity: warning
            namespace: "{{ $labels.k8s_namespace_name }}"
            service: "{{ $labels.kn_service_name }}"
            revision: "{{ $labels.kn_revision_name }}"
          annotations:
            summary: "Service {{ $labels.k8s_namespace_name }}/{{ $labels.kn_service_name }} has a revision scaled to zero, because its pods keep failing: {{ $labels.cause }}."
            description: "For the fix, run: kn revision guard why {{ $labels.kn_revision_name }} -n {{ $labels.k8s_namespace_name }}"
            runbook: docs/runbook.md#a-revision-is-stopped

        - alert: RevisionGuardCappedRevision
          expr: |
            max by (k8s_namespace_name, kn_service_name, kn_revision_name, cause, blame)
              (max_over_time(kn_revision_guard_revision_trouble{state="capped"}[5m]))
          labels:
            severity: warning
            namespace: "{{ $labels.k8s_namespace_name }}"
            service: "{{ $labels.kn_service_name }}"
            revision: "{{ $labels.kn_revision_name }}"
          annotations:
            summary: "Service {{ $labels.k8s_namespace_name }}/{{ $labels.kn_service_name }} still serves, but cannot scale up, because its new pods keep failing: {{ $labels.cause }}."
            description: "For the fix, run: kn revision guard why {{ $labels.kn_revision_name }} -n {{ $labels.k8s_namespace_name }}"
            runbook: docs/runbook.md#a-revision-is-stopped

        - alert: RevisionGuardRolledBack
          expr: |
            max by (k8s_namespace_name, kn_service_name, kn_revision_name, cause, blame)
              (max_over_time(kn_revision_guard_revision_rolled_back[5m]))
          labels:
            severity: warning
            namespace: "{{ $labels.k8s_namespace_name }}"
            service: "{{ $labels.kn_service_name }}"
            revision: "{{ $labels.kn_revision_name }}"
          annotations:
            summary: "Service {{ $labels.k8s_namespace_name }}/{{ $labels.kn_service_name }} was rolled back to an older revision, because its release failed: {{ $labels.cause }}."
            description: "For the fix, run: kn revision guard why {{ $labels.kn_revision_name }} -n {{ $labels.k8s_namespace_name }}"
            runbook: docs/runbook.md#a-release-was-rolled-back

        # 35 of the last 40 minutes, whatever the cause was in each. That must be more than failure-window,
        # for which two lone failures can leave a revision failing.
        - alert: RevisionGuardKeepsFailing
          expr: |
            max by (k8s_namespace_name, kn_service_name, kn_revision_name, cause, blame)
              (kn_revision_guard_revision_failures_per_minute{state="failing"}) > 0
            and on (k8s_namespace_name, kn_revision_name) count_over_time(
              (max by (k8s_namespace_name, kn_revision_name) (kn_revision_guard_revision_failures_per_minute{state="failing"}) > 0)[40m:1m]
            ) >= 35
          labels:
            severity: warning
            namespace: "{{ $labels.k8s_namespace_name }}"
            service: "{{ $labels.kn_service_name }}"
            revision: "{{ $labels.kn_revision_name }}"
          annotations:
            summary: "Service {{ $labels.k8s_namespace_name }}/{{ $labels.kn_service_name }} is not held, but its pods have kept failing for over half an hour: {{ $labels.cause }}."
            description: "For the fix, run: kn revision guard why {{ $labels.kn_revision_name }} -n {{ $labels.k8s_namespace_name }}"
            runbook: docs/runbook.md#a-revision-keeps-failing-slowly

        - alert: RevisionGuardDryRun
          expr: |
            max by (k8s_namespace_name, kn_service_name, kn_revision_name, cause, blame, action)
              (max_over_time(kn_revision_guard_revision_dry_run[5m]))
          labels:
            severity: info
            namespace: "{{ $labels.k8s_namespace_name }}"
            service: "{{ $labels.kn_service_name }}"
            revision: "{{ $labels.kn_revision_name }}"
          annotations:
            summary: "Service {{ $labels.k8s_namespace_name }}/{{ $labels.kn_service_name }} has failing pods: {{ $labels.cause }}. Only a dry run keeps the guard from a {{ $labels.action }}."
            description: "For the fix, run: kn revision guard why {{ $labels.kn_revision_name }} -n {{ $labels.k8s_namespace_name }}"
            runbook: docs/roll-out.md#try-it-in-dry-run

        - alert: RevisionGuardRollbackAbandoned
          expr: sum(increase(kn_revision_guard_rollbacks_total{state="abandoned"}[15m])) > 0
          labels:
            severity: warning
          annotations:
            summary: A rollback was given up, so traffic may be on a failing revision.
            description: "To see which, run: kubectl get events -A --field-selector reason=RollbackAbandoned"
            runbook: docs/runbook.md#a-release-was-rolled-back

        - alert: RevisionGuardRevisionsUnlisted
          expr: max(kn_revision_guard_revisions_unlisted) > 0
          labels:
            severity: critical
          annotations:
            summary: So many revisions are in trouble that some have no series, and so no alert.
            description: "To see them all, run: kn revision guard status -A"

        # A standby that answers scrapes guards nothing, so this asks for a leader.
        - alert: RevisionGuardDown
          expr: absent(kn_revision_guard_leader == 1)
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No Revision Guard replica leads, so no storm is stopped and no hold is retried.
            description: "If its pods are up, check the scrape. Run: kubectl -n knative-serving logs deployment/revision-guard"

        # A new leader has no series for its first checks, which must not start the wait over.
        - alert: RevisionGuardWebhookUnreachable
          expr: max(max_over_time(kn_revision_guard_webhook_reachable[2m])) == 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: The API server does not reach Revision Guard's webhook, so no pod is steered or paced.
            description: "The leader's log names the fix. Run: kubectl -n knative-serving logs -l app.kubernetes.io/name=revision-guard --tail=-1 | grep webhook"
            runbook: docs/runbook.md#the-webhook-is-unreachable

        - alert: RevisionGuardBadConfig
          expr: min(kn_revision_guard_config_valid) == 0
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: The ConfigMap config-revision-guard has a bad value or an unknown key.
            description: "To see which, run: kn revision guard config check"

        # A first quarantine lasts two minutes, and may fall between two scrapes.
        - alert: RevisionGuardNodeQuarantined
          expr: max(kn_revision_guard_nodes{state="quarantined"}) > 0 or sum(increase(kn_revision_guard_quarantines_total[15m])) > 0
          labels:
            severity: warning
          annotations:
            summary: A node was tainted because it keeps rejecting pods.
            description: "To see which and why, run: kn revision guard nodes"

        - alert: RevisionGuardQuarantineBudgetExhausted
          expr: max(kn_revision_guard_nodes{state="over-budget"}) > 0
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: More nodes reject pods than max-quarantined-nodes allows, so the nodes may not be the cause.
            description: "To see which, run: kn revision guard nodes"

        - alert: RevisionGuardTaintOverdue
          expr: max(kn_revision_guard_nodes{state="overdue"}) > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: The guard cannot lift a quarantine that is over, so the node still gets no new pods.
            description: "The Node's Events say why. To lift it yourself, run: kn revision guard release --force --node NODE"
