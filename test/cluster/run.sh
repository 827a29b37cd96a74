#!/usr/bin/env bash
# Usage: KO_DOCKER_REPO=REPOSITORY [KUBE_CONTEXT=NAME] test/cluster/run.sh
#
# Plays knative/serving#13157 on a cluster that has the guard: a revision whose pods overrun their
# storage limit. docs/testing.md lists the variables.
set -euo pipefail
cd "$(dirname "$0")/../.."
source hack/cluster.sh

namespace=${TEST_NAMESPACE:-revision-guard-test-$RANDOM}
timeout=${TIMEOUT_SECONDS:-600}
max_pods=${MAX_PODS:-20}
# An autoscaler that still owned the revision would undo a stop within 3 seconds.
quiet_seconds=8
revision=revisions.serving.knative.dev/overrun-00001

here() {
  kube -n "$namespace" --request-timeout 20s "$@"
}

condition() {
  here get "$revision" --ignore-not-found -o "jsonpath={.status.conditions[?(@.type==\"$1\")].$2}"
}

pods_made() {
  sort -u "$pod_names" | grep -c . || true
}

give_up() {
  fail "$1. PodsHealthy says: $(condition PodsHealthy message). Ready says: $(condition Ready message)"
}

stopped() {
  [[ $(condition Ready reason) == EphemeralStorageExceeded &&
    $(here get deployments -o 'jsonpath={.items[*].spec.replicas}') == 0 ]]
}

# tick lets a second pass, and ends the test at either bound.
tick() {
  sleep 1
  # The list stands in for a watch that has ended.
  here get pods -o name >>"$pod_names"
  (($(pods_made) < max_pods)) || give_up "the guard did not stop the revision within $max_pods pods"
  ((SECONDS < deadline)) || give_up "the guard did not stop the revision within $timeout seconds"
}

clean_up() {
  [[ -z ${watch:-} ]] || kill "$watch" 2>/dev/null || true
  rm -f "${pod_names:-}"
  # From here on the namespace admits no pod.
  kube delete namespace "$namespace" --wait=false || fail "namespace $namespace is left: delete it"
}

[[ $timeout =~ ^[1-9][0-9]*$ && $max_pods =~ ^[1-9][0-9]*$ ]] || fail "TIMEOUT_SECONDS and MAX_PODS must be whole numbers above 0"
[[ -n ${IMAGE:-}${KO_DOCKER_REPO:-} ]] || fail "set KO_DOCKER_REPO to a repository that the cluster can pull from"
pick_cluster "Testing Revision Guard on"
guard_runs || fail "no guard is running, so nothing would stop the storm: install it first"
if [[ -n ${PULL_SECRET:-} ]]; then
  [[ $PULL_SECRET == ?*/?* ]] || fail "PULL_SECRET is '$PULL_SECRET': write it as NAMESPACE/NAME"
  credentials=$(kube -n "${PULL_SECRET%%/*}" get secret "${PULL_SECRET#*/}" -o 'go-template={{with index .data ".dockerconfigjson"}}{{base64decode .}}{{end}}')
  [[ -n $credentials ]] || fail "the Secret $PULL_SECRET has no .dockerconfigjson"
fi
image=${IMAGE:-$(ko build --image-user 65532 ./test/cluster/overrun)}

# This fails for a namespace that exists, so only our own is ever deleted.
kube create namespace "$namespace"
trap clean_up EXIT
pod_names=$(mktemp)
deadline=$((SECONDS + timeout))

if [[ -n ${PULL_SECRET:-} ]]; then
  here create secret generic pull --type kubernetes.io/dockerconfigjson --from-file .dockerconfigjson=/dev/stdin <<<"$credentials"
fi

# The quota counts dead pods too, so it bounds the storm even if this script is killed.
here create quota pods --hard "count/pods=$max_pods"
kube -n "$namespace" wait quota/pods --for "jsonpath={.status.hard.count/pods}=$max_pods" --timeout 30s >/dev/null
kubectl --context "$context" -n "$namespace" get pods --watch -o name >>"$pod_names" &
watch=$!

here create -f - <<YAML
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: overrun
  labels:
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    metadata:
      annotations:
        revisionguard.dev/max-retries: "0"
    spec:
      imagePullSecrets: [${PULL_SECRET:+name: pull}]
      containers:
        - image: $image
          resources:
            limits:
              ephemeral-storage: 2Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
YAML

echo "Waiting for the guard. A kubelet can take a minute to notice each overrun"
until stopped; do tick; done
# The ReplicaSet may have had one more pod under way.
sleep 2
made=$(pods_made)
sleep "$quiet_seconds"
here get pods -o name >>"$pod_names"
if ! stopped || (($(pods_made) != made)); then
  give_up "the revision was stopped, and did not stay so"
fi
echo "PASS: stopped after $made pods. $(condition Ready message)"
