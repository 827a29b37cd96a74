#!/usr/bin/env bash
# Usage: hack/licenses.sh [--check]
#
# Writes the licence notices of every module that the released programs link into third_party, and
# copies them for the image. With --check it writes nothing, and fails if either is out of date.
set -euo pipefail
cd "$(dirname "$0")/.."

out=third_party/licenses
# ko puts this folder in the image. It holds copies, since ko 0.19 refuses a link that leaves it.
kodata=cmd/controller/kodata

fail() {
  echo "error: $*" >&2
  exit 1
}

[[ $# == 0 || $* == --check ]] || fail "usage: $0 [--check]"
hack/tools.sh go-licenses
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/all"

# Without GOROOT, go-licenses can take every package for the standard library and save nothing.
GOROOT=$(go env GOROOT)
export GOROOT CGO_ENABLED=0 GOARCH=amd64

# save OS PACKAGE adds the notices of one build. Each system links modules that the others do not.
save() {
  GOOS=$1 .cache/bin/go-licenses save "$2" --ignore "$(go list -m)" --force --save_path "$scratch/one" 2>"$scratch/log" ||
    fail "go-licenses failed on $2 for $1: $(cat "$scratch/log")"
  [[ -d $scratch/one ]] || fail "go-licenses found no module in $2 for $1"
  chmod -R u+w "$scratch/one"
  cp -R "$scratch/one/." "$scratch/all"
  rm -r "$scratch/one"
}

save linux ./cmd/...
save darwin ./cmd/kn-revision-guard
save windows ./cmd/kn-revision-guard

# For an MPL module go-licenses copies the whole source, which Go would take for packages of ours.
find "$scratch/all" -type f \( -name '*.go' -o ! \( -iname '*licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) \) -delete
find "$scratch/all" -type d -empty -delete

if [[ $* == --check ]]; then
  diff -rq "$out" "$scratch/all" >&2 || fail "$out is out of date: run make licenses"
  for original in LICENSE third_party; do
    diff -rq "$original" "$kodata/$original" >&2 || fail "$kodata/$original is out of date: run make licenses"
  done
else
  rm -rf "$out" "$kodata/third_party"
  cp -R "$scratch/all" "$out"
  cp -R LICENSE third_party "$kodata"
fi
