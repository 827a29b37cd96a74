#!/usr/bin/env bash
# Usage: hack/add-knative.sh RELEASE
#
# Pins the newest patch of a Knative release, such as 1.23, in hack/knative/RELEASE. It compiles nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

knative=${1:-}
folder=hack/knative/$knative

fail() {
  echo "error: $*" >&2
  exit 1
}

[[ $knative =~ ^1\.([1-9][0-9]*)$ ]] || fail "'$knative' is not a Knative release: name one with no v and no patch, as in make add-knative KNATIVE=1.23"
minor=${BASH_REMATCH[1]}
((minor >= 19)) || fail "the guard needs Knative 1.19 or later, not $knative"
[[ ! -e $folder ]] || fail "$folder exists: name another release with KNATIVE=, or delete the folder to pin its newest patch"

# Knative tags its release 1.N as v0.(N+27) for Go.
serving=knative.dev/serving@v0.$((minor + 27))

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
printf 'module revisionguard.dev/revision-guard/%s\n\n%s\n' "$folder" "$(grep '^go ' go.mod)" >"$scratch/go.mod"

if ! go get -C "$scratch" "$serving" ||
  ! go mod edit -C "$scratch" -tool=knative.dev/serving/cmd/{activator,autoscaler,autoscaler-hpa,controller,webhook} ||
  ! go mod tidy -C "$scratch"; then
  fail "Go could not fetch Knative $knative ($serving), so nothing was added: check that it is released, and that GOPROXY=$(go env GOPROXY) serves it and its dependencies"
fi

mkdir -p "$folder"
cp "$scratch"/go.{mod,sum} "$folder"
echo "Wrote $folder. To test on it, run: make test-e2e KNATIVE=$knative"
