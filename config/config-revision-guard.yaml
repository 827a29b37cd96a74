apiVersion: v1
kind: ConfigMap
metadata:
  name: config-revision-guard
  namespace: knative-serving
  labels:
    app.kubernetes.io/name: revision-guard
data:
  _example: |
    ################################
    #                              #
    #    EXAMPLE CONFIGURATION     #
    #                              #
    ################################

    # Editing this block changes nothing. It shows each setting with its
    # default. To change one, copy it out of the block and unindent it, so
    # that it stands beside _example. The guard needs no restart.
    #
    # The annotation revisionguard.dev/<key> on a Namespace, or on a service's
    # revision template, overrides a setting above excluded-namespaces.

    # enforce:  hold a revision whose pods keep failing.
    # dry-run:  report what would be done; change no scale, pod or readiness.
    # disabled: do nothing.
    # The last two first release whatever is held. A namespace can choose
    # enforce during a dry run, but nothing overrides disabled.
    mode: "enforce"

    # Hold a revision once this many of its pods have ended for a permanent
    # cause. An established revision is allowed as many more as it had
    # pods running. "0" turns this limit off.
    max-failures: "3"

    # Hold a new revision once one container has restarted this often for a
    # permanent cause. "0" turns this limit off.
    max-restarts: "5"

    # Hold a revision whose pods end this fast, for permanent and transient
    # causes together. An established revision is allowed as many more as it
    # had pods running. Write "10/1m" or "2/s". "0" turns this limit off.
    max-failure-rate: "10/1m"

    # A failure older than this counts toward no limit.
    failure-window: "30m"

    # A pod that turns Ready and stays so for this long clears the failures
    # before it, and the back-off.
    stable-after: "30s"

    # A held revision is retried after retry-delay. The delay doubles with
    # each failed retry, up to 10s or a tenth of the fault's age, whichever is
    # longer. It never exceeds max-retry-delay.
    retry-delay: "2s"
    max-retry-delay: "2m"

    # How often to retry a new revision. "auto" retries until its progress
    # deadline and at least five times, and "0" makes the first stop final.
    # An established revision is retried for ever.
    max-retries: "auto"

    # How long to go on trying a service's newest revision after its progress
    # deadline, while no other revision is Ready. "0" is off.
    revive-window: "1h"

    # How many dead pods to keep for each revision: the first and the newest.
    # "all" never prunes.
    keep-failed-pods: "3"

    # If a revision fails by its own fault this soon after it turned Ready,
    # move its traffic back to the revision before it. "0" is off.
    rollback-window: "0"

    # Changes the kind of a cause to permanent, transient or benign, as in
    # "OutOfCPU=transient, NodePressureEvicted=permanent".
    cause-kinds: ""

    # Namespaces in which the guard is disabled, split by commas or lines.
    excluded-namespaces: ""

    # enforce:  taint a node that keeps rejecting pods, so that new pods go
    #           elsewhere. It needs: kubectl apply -f config/node-quarantine/
    # dry-run:  say which node would be tainted, in an Event on the Node.
    # disabled: do nothing.
    # The last two lift every taint. If mode is weaker, it wins.
    node-quarantine: "dry-run"

    # Quarantine a node once it has rejected this many pods in a row, with no
    # pod admitted between them.
    quarantine-after: "3"

    # How long a quarantine lasts. It doubles each time the node relapses, up
    # to an hour.
    quarantine-duration: "2m"

    # How many nodes may be quarantined at once: a count, or a percentage,
    # which allows at least one. If more nodes qualify, no more are tainted.
    max-quarantined-nodes: "10%"
