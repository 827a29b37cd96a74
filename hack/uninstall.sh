#!/usr/bin/env bash
# Usage: [KUBE_CONTEXT=NAME] [FORCE=1] hack/uninstall.sh
#
# Releases every revision, lifts every taint and removes the guard. It needs kubectl and
# kn-revision-guard on PATH, and is safe to run again.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/cluster.sh

guard=revision-guard
ours=app.kubernetes.io/name=$guard

has_crd() {
  local found
  found=$(kube get crd "$1" --ignore-not-found -o name) || fail "cannot tell whether the cluster has $1"
  [[ -n $found ]]
}

# refuse_if_managed stops where another tool would put the guard back, or lose track of it.
refuse_if_managed() {
  local marks
  marks=$(kube -n "$system_namespace" get deployment "$guard" --ignore-not-found -o 'jsonpath={.metadata.labels}{.metadata.annotations}')
  case $marks in
    *'"argocd.argoproj.io/'* | *'.toolkit.fluxcd.io/name"'* | *'"app.kubernetes.io/instance"'*)
      fail "Argo CD or Flux seems to manage the guard, and would put it back: see docs/install.md, or suspend that and set FORCE=1" ;;
    *'"meta.helm.sh/release-name"'*)
      fail "Helm manages the guard: run helm uninstall, or set FORCE=1" ;;
  esac
}

# remove_copied_records cleans what Serving made from a PodAutoscaler while that had a record or a
# history. It copies annotations to these objects once, and nothing reads or updates the copies.
remove_copied_records() {
  local kind key namespace name
  for kind in serverlessservices.networking.internal.knative.dev metrics.autoscaling.internal.knative.dev \
    horizontalpodautoscalers services endpoints; do
    for key in hold history; do
      kube get "$kind" -A -l serving.knative.dev/revisionUID \
        -o 'jsonpath={range .items[?(@.metadata.annotations.revisionguard\.dev/'"$key"')]}{.metadata.namespace} {.metadata.name}{"\n"}{end}' |
        while read -r namespace name; do
          kube -n "$namespace" annotate "$kind" "$name" "revisionguard.dev/$key-" >/dev/null
        done
    done
  done
}

command -v kn-revision-guard >/dev/null || fail "kn-revision-guard is missing: run make uninstall, which builds it"
pick_cluster "Uninstalling Revision Guard from"

[[ -n ${FORCE:-} ]] || refuse_if_managed

echo "Stopping the controller in namespace $system_namespace, and releasing all revisions"
kn-revision-guard --context "$context" --knative-namespace "$system_namespace" shutdown --yes ||
  fail "nothing was removed: mend that, and run this again"
if has_crd revisions.serving.knative.dev; then
  remove_copied_records
fi

echo "Removing the guard"
kube delete mutatingwebhookconfigurations -l "$ours"
kube -n "$system_namespace" delete deployments,jobs -l "$ours" --cascade=foreground --timeout 3m
for kind in podmonitors prometheusrules; do
  if has_crd "$kind.monitoring.coreos.com"; then
    kube -n "$system_namespace" delete "$kind.monitoring.coreos.com" -l "$ours"
  fi
done
kube delete crds -l "$ours"
# The ClusterRoleBinding goes after them, so that another run still finds the namespace.
kube -n "$system_namespace" delete services,secrets,configmaps,serviceaccounts,rolebindings,roles -l "$ours"
kube delete clusterroles,clusterrolebindings -l "$ours"
# The policies that narrow the rights outlast them.
kube delete validatingadmissionpolicybindings,validatingadmissionpolicies -l "$ours"
# One request for each namespace: kubectl delete would make one for each Event.
kube get events -A --field-selector "source=$guard" -o 'jsonpath={range .items[*]}{.metadata.namespace}{"\n"}{end}' | sort -u |
  while read -r namespace; do
    kube delete --raw "/api/v1/namespaces/$namespace/events?fieldSelector=source%3D$guard" >/dev/null
  done
echo "Revision Guard is uninstalled"
