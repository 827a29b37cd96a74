#!/usr/bin/env bash
# Usage: KO_DOCKER_REPO=REPOSITORY VERSION=v1.2.3 hack/release.sh
#
# Pushes the image, and writes release.yaml, its add-on, the Helm chart, the plugin's archives and their
# checksums into DIST/VERSION. DEVELOPMENT.md lists the variables.
set -euo pipefail
cd "$(dirname "$0")/.."

image_platforms=${IMAGE_PLATFORMS:-linux/amd64 linux/arm64}
plugin_platforms=${PLUGIN_PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64}
dist=${DIST:-dist}
plugin=kn-revision-guard

fail() {
  echo "error: $*" >&2
  exit 1
}

# The version is also the image's tag and part of file names. Helm refuses one that is not SemVer,
# but only after the push.
number='(0|[1-9][0-9]*)'
word="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
semver="^v$number\\.$number\\.$number(-$word(\\.$word)*)?\$"
[[ ${VERSION:-} =~ $semver ]] ||
  fail "VERSION is '${VERSION:-}': set it to a version such as v1.2.3 or v1.2.3-rc.1"
[[ -n ${KO_DOCKER_REPO:-} ]] || fail "set KO_DOCKER_REPO to the repository that the image is pushed to"
case $KO_DOCKER_REPO in ko.local | ko.local/* | kind.local | kind.local/*)
  fail "KO_DOCKER_REPO is $KO_DOCKER_REPO, which gives the image no digest: a release needs a registry" ;;
esac
[[ $plugin_platforms != *windows* ]] || command -v zip >/dev/null || fail "zip is needed for the Windows archive: install zip"
sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum -a 256)
hack/tools.sh ko helm

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/out
mkdir "$out"

pack_plugin() {
  local os=${1%/*} arch=${1#*/}
  local name=${plugin}_${VERSION}_${os}_$arch
  mkdir "$scratch/$name"
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$scratch/$name/" "./cmd/$plugin"
  cp -R LICENSE third_party "$scratch/$name"
  if [[ $os == windows ]]; then
    (cd "$scratch" && zip -qrX "$out/$name.zip" "$name")
  else
    ln -s "$plugin" "$scratch/$name/kubectl-revision-guard"
    ln -s "$plugin" "$scratch/$name/kubectl_complete-revision-guard"
    tar -czf "$out/$name.tar.gz" --owner=0 --group=0 --numeric-owner -C "$scratch" "$name"
  fi
}

# pack_chart gives the chart the image of release.yaml as its default.
pack_chart() {
  local image chart=$scratch/revision-guard
  image=$(sed -n 's/^ *image: *//p' "$out/release.yaml")
  cp -RL charts/revision-guard LICENSE "$scratch"
  mv "$scratch/LICENSE" "$chart"
  sed -e "s|^  repository: \"\"|  repository: ${image%:"$VERSION"@*}|" -e "s|^  digest: \"\"|  digest: ${image#*@}|" \
    charts/revision-guard/values.yaml >"$chart/values.yaml"
  .cache/bin/helm package "$chart" --version "${VERSION#v}" --app-version "$VERSION" --destination "$out" >&2
}

# The push comes last, so that a failed build publishes nothing.
for platform in $plugin_platforms; do
  echo "Building the plugin for $platform" >&2
  pack_plugin "$platform"
done
# With --image-user the image is non-root on any base.
.cache/bin/ko resolve -f config/ --platform "${image_platforms// /,}" --tags "$VERSION" --image-user 65532:65532 \
  --image-label "org.opencontainers.image.version=$VERSION" >"$out/release.yaml"
for file in config/node-quarantine/*.yaml; do
  echo ---
  cat "$file"
done >"$out/node-quarantine.yaml"
pack_chart
(cd "$out" && "${sha256[@]}" -- *) >"$scratch/checksums.txt"
mv "$scratch/checksums.txt" "$out"

mkdir -p "$dist"
rm -rf "${dist:?}/$VERSION"
mv "$out" "$dist/$VERSION"
ls -1 "$dist/$VERSION"/*
