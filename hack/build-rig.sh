#!/usr/bin/env bash
# Puts all that the rig runs into .cache: the cluster's programs, the Knative release that KNATIVE
# names, KEDA's operator if KEDA=real, and the guard. The rig itself has no network.
set -euo pipefail
cd "$(dirname "$0")/.."

# With the same settings as the tests and ko, all share one build cache.
export CGO_ENABLED=0
knative=${KNATIVE:-1.21}

fail() {
  echo "error: $*" >&2
  exit 1
}

# build ARGS... is go build with a line of progress for every hundred packages.
build() {
  go build "${@:1:2}" -trimpath -v "${@:3}" 2>&1 | {
    count=0
    while IFS= read -r line; do
      if [[ $line == *[\ :]* ]]; then
        [[ $line == "go: downloading"* ]] || echo "$line"
      elif ((++count % 100 == 0)); then
        echo "  $count packages compiled (${SECONDS}s)"
      fi
    done
  } >&2
}

# build_tools FOLDER WHAT NAME=MODULE... builds the tools of the module in hack/FOLDER into
# .cache/FOLDER, unless its pins are unchanged, and links each MODULE's manifests there as NAME.
build_tools() {
  local module=hack/$1 out=$PWD/.cache/$1 pins link
  pins=$(cat "$module/go.mod" "$module/go.sum" | cksum)
  [[ ! -d $out/${3%=*}/ || $(cat "$out/built" 2>/dev/null) != "$pins" ]] || return 0
  echo "Building $2, once" >&2
  mkdir -p "$out/bin"
  build -C "$module" -o "$out/bin/" tool
  for link in "${@:3}"; do
    ln -sfn "$(go list -C "$module" -m -f '{{.Dir}}' "${link#*=}")/config" "$out/${link%=*}"
  done
  echo "$pins" >"$out/built"
}

[[ $(uname -s) == Linux ]] || fail "the rig needs Linux namespaces: use a Linux machine or VM, or run make test-unit"
command -v go >/dev/null || fail "Go is missing: install Go 1.25 or later (https://go.dev/doc/install)"
PATH=$PATH:/usr/sbin:/sbin command -v ip >/dev/null || fail "ip is missing: install iproute2"
[[ -f hack/knative/$knative/go.mod ]] || fail "KNATIVE=$knative is not one of: $(cd hack/knative && echo *). To add it, run: make add-knative KNATIVE=$knative"

hack/tools.sh etcd kube-apiserver kube-controller-manager kube-scheduler kubectl

[[ ${KEDA:-real} == real ]] || fail "KEDA is '$KEDA': set it to real, or leave it unset"

build_tools "knative/$knative" "Knative $knative: about 1,300 packages, five minutes on two cores" \
  serving=knative.dev/serving networking=knative.dev/networking caching=knative.dev/caching
if [[ -n ${KEDA:-} ]]; then
  build_tools keda "KEDA's operator: about 2,000 packages, ten minutes on two cores" config=github.com/kedacore/keda/v2
fi

echo "Building Revision Guard" >&2
build -C . -o .cache/bin/revision-guard ./cmd/controller
build -C . -o .cache/bin/kn-revision-guard ./cmd/kn-revision-guard
ln -sfn kn-revision-guard .cache/bin/kubectl-revision-guard
