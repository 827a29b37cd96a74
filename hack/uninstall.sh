#!/usr/bin/env bash
# Usage: [KUBE_CONTEXT=NAME] hack/uninstall.sh
#
# Releases every revision and removes the guard. It needs kubectl and kn-revision-guard on PATH,
# and is safe to run again.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/cluster.sh

guard=revision-guard
config=config-$guard

has_crd() {
  local found
  found=$(kube get crd "$1" --ignore-not-found -o name) || fail "cannot tell whether the cluster has $1"
  [[ -n $found ]]
}

# set_mode JSON sets the mode, or removes the key for null.
set_mode() {
  kube -n "$system_namespace" patch configmap "$config" --type merge -p "{\"data\":{\"mode\":$1}}" >/dev/null
}

# disable_guard makes a running guard release all and hold no more. Until the trap is cleared, any
# exit puts the mode back, so that a failed uninstall does not leave the cluster unguarded.
disable_guard() {
  # shellcheck disable=SC2016 # The variables are the template's.
  old_mode=$(kube -n "$system_namespace" get configmap "$config" --ignore-not-found \
    -o 'go-template={{$mode := "null"}}{{range $key, $value := .data}}{{if eq $key "mode"}}{{$mode = printf "%q" $value}}{{end}}{{end}}{{$mode}}')
  [[ -n $old_mode ]] || return 0
  trap 'set_mode "$old_mode"' EXIT
  set_mode '"disabled"'
}

anything_held() {
  [[ $(kube get podautoscalers.autoscaling.internal.knative.dev -A \
    -o 'jsonpath={.items[*].metadata.annotations.autoscaling\.knative\.dev/class}') == */held* ]]
}

release_all() {
  kn-revision-guard --context "$context" release --all -A --force
}

# remove_copied_records cleans what Serving made from a PodAutoscaler while that had a record. It
# copies annotations to these objects once, and nothing reads or updates the copies.
remove_copied_records() {
  local kind namespace name
  for kind in serverlessservices.networking.internal.knative.dev metrics.autoscaling.internal.knative.dev \
    horizontalpodautoscalers services endpoints; do
    kube get "$kind" -A -l serving.knative.dev/revisionUID \
      -o 'jsonpath={range .items[?(@.metadata.annotations.revisionguard\.dev/hold)]}{.metadata.namespace} {.metadata.name}{"\n"}{end}' |
      while read -r namespace name; do
        kube -n "$namespace" annotate "$kind" "$name" revisionguard.dev/hold- >/dev/null
      done
  done
}

command -v kn-revision-guard >/dev/null || fail "kn-revision-guard is missing: run make uninstall, which builds it"
pick_cluster "Uninstalling Revision Guard from"

knative=false
if has_crd revisions.serving.knative.dev; then
  knative=true
  echo "Releasing all revisions"
  disable_guard
  deadline=$((SECONDS + 60))
  while ((SECONDS < deadline)) && anything_held && guard_runs; do :; done
  release_all || fail "the guard stays installed, since a revision could not be released: mend that, and run this again"
  trap - EXIT
fi

echo "Stopping the controller"
kube -n "$system_namespace" delete deployment "$guard" --ignore-not-found --cascade foreground --timeout 3m ||
  fail "the controller's pods have not ended: run this again once they have"
if $knative; then
  echo "Checking that the controller left nothing behind"
  release_all || fail "a revision could not be released: mend that and run this again, or apply config/ to get the guard back"
  remove_copied_records
fi

echo "Removing the rest"
kube delete --ignore-not-found -f config/
for kind in podmonitors prometheusrules; do
  if has_crd "$kind.monitoring.coreos.com"; then
    kube -n "$system_namespace" delete "$kind.monitoring.coreos.com" "$guard" --ignore-not-found
  fi
done
kube -n "$system_namespace" delete lease "$lease" --ignore-not-found
# One request for each namespace: kubectl delete would make one for each Event.
kube get events -A --field-selector "source=$guard" -o 'jsonpath={range .items[*]}{.metadata.namespace}{"\n"}{end}' | sort -u |
  while read -r namespace; do
    kube delete --raw "/api/v1/namespaces/$namespace/events?fieldSelector=source%3D$guard" >/dev/null
  done
echo "Revision Guard is uninstalled"
