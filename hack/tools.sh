#!/usr/bin/env bash
# Usage: hack/tools.sh PROGRAM...
#
# Puts the pinned version of each program into .cache/bin. It comes from conda-forge (Prometheus'
# programs: from apt), else from its maker's release, checked against the checksum file of that release.
# ko, controller-gen and go-licenses can be built from their modules, which Go checks against its checksum database.
#
#   TOOL_SOURCE=download   skip conda-forge and apt
#   TOOL_SOURCE=path       take what is on PATH, whatever its version
#   KUBERNETES             another version of Kubernetes
#   TOOL_CACHE             the folder to use in place of .cache
#   KUBERNETES_URL, GITHUB_URL, HELM_URL   mirrors of the download sites
set -euo pipefail

cache=${TOOL_CACHE:-$(cd "$(dirname "$0")/.." && pwd)/.cache}
kubernetes_url=${KUBERNETES_URL:-https://dl.k8s.io}
github_url=${GITHUB_URL:-https://github.com}
helm_url=${HELM_URL:-https://get.helm.sh}

fail() {
  echo "error: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is needed to fetch $program: install $2"
}

# pin sets the program's version, its package on conda-forge, and its name there and in a release.
# debs are the packages of apt to try in turn. apt has only its distribution's version.
pin() {
  binary=$program debs=
  case $program in
    kube-apiserver | kube-controller-manager | kube-scheduler) version=${KUBERNETES:-1.34.3} package=kubernetes-server ;;
    kubectl) version=1.34.3 package=kubernetes-client ;;
    etcd) version=3.4.16 package=etcd ;; # The newest on conda-forge.
    helm) version=4.2.0 package=kubernetes-helm ;;
    ko) version=0.19.1 package= ;;
    ko-0.18) version=0.18.1 package=ko binary=ko ;;
    promtool) version=3.5.0 package='' debs="promtool prometheus" ;; # Only newer distributions have the first.
    prometheus) version=3.5.0 package='' debs=prometheus ;;
    alertmanager) version=0.28.1 package='' debs=prometheus-alertmanager ;;
    golangci-lint) version=2.12.2 package=golangci-lint ;;
    controller-gen) version=0.19.0 package= ;;
    go-licenses) version=2.0.1 package=go-licenses ;;
    *) fail "unknown program $program: see pin in $0 for the known ones" ;;
  esac
}

link() {
  ln -sfn "$1" "$cache/bin/$program"
}

from_conda() {
  local conda=$1 prefix=$cache/conda/$package-$version
  if [[ ! -x $prefix/bin/$binary ]]; then
    echo "Installing $package $version from conda-forge" >&2
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package=$version" >&2 ||
      fail "$conda could not install $package $version: set TOOL_SOURCE to download or path"
  fi
  [[ -x $prefix/bin/$binary ]] || fail "conda-forge's $package has no $binary: set TOOL_SOURCE to download or path"
  link "$prefix/bin/$binary"
}

from_module() {
  need go Go
  echo "Building $program $version" >&2
  # go install would write through a link to an older version.
  rm -f "$cache/bin/$program"
  GOBIN=$cache/bin go install "$1@v$version"
}

# from_apt unpacks the distribution's package, which needs no root and starts no service.
from_apt() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  mkdir -p "$scratch/lists/partial" && cd "$scratch" || return
  apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
  echo "Unpacking $program from apt" >&2
  "${apt[@]}" update >&2 || return
  for deb in $debs; do
    "${apt[@]}" download "$deb" 2>/dev/null && break
  done
  dpkg-deb --extract ./*.deb . || return
  if [[ $program == alertmanager ]]; then
    # Debian's build has another name, and reads its templates from /usr/share.
    mv usr/bin/prometheus-alertmanager usr/bin/alertmanager && mkdir -p "$cache/bin/alertmanager-share" &&
      cp -R usr/share/prometheus "$cache/bin/alertmanager-share/" || return
  fi
  mv -f "usr/bin/$program" "$cache/bin/$program"
)

# fetch FOLDER_URL FILE CHECKSUM_FILE downloads FILE, verifies it and installs the program in it.
fetch() {
  local folder=$1 file=$2 sums=$3 want got name found
  need curl curl
  need sha256sum coreutils
  scratch=$(mktemp -d "$cache/download.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT

  echo "Downloading $folder/$file" >&2
  for name in "$sums" "$file"; do
    curl --fail --location --silent --show-error --retry 2 --output "$scratch/$name" "$folder/$name" ||
      fail "could not download $folder/$name: put $binary on PATH, and set TOOL_SOURCE=path"
  done
  # Kubernetes publishes a bare sum for each file, the others one list of sums and names.
  want=$(awk -v file="$file" 'NF == 1 || $2 == file || $2 == "*" file { print $1; exit }' "$scratch/$sums")
  [[ -n $want ]] || fail "$folder/$sums has no checksum for $file"
  got=$(sha256sum "$scratch/$file" | cut -d' ' -f1)
  [[ $got == "$want" ]] || fail "checksum mismatch for $folder/$file: got $got, want $want"

  if [[ $file == *.tar.gz ]]; then
    need tar tar
    tar -xzf "$scratch/$file" --no-same-owner -C "$scratch"
  fi
  found=$(find "$scratch" -type f -name "$binary" -print -quit)
  [[ -n $found ]] || fail "$folder/$file has no $binary"
  chmod +x "$found"
  mv -f "$found" "$cache/bin/$program"
  rm -rf "$scratch"
}

from_release() {
  local arch ko_arch
  [[ $(uname -s) == Linux ]] || fail "only Linux builds are downloaded: put $binary on PATH, and set TOOL_SOURCE=path"
  case $(uname -m) in
    x86_64) arch=amd64 ko_arch=x86_64 ;;
    aarch64 | arm64) arch=arm64 ko_arch=arm64 ;;
    *) fail "there is no download for $(uname -m): put $binary on PATH, and set TOOL_SOURCE=path" ;;
  esac
  case $program in
    kube*)
      fetch "$kubernetes_url/release/v$version/bin/linux/$arch" "$program" "$program.sha256" ;;
    etcd)
      fetch "$github_url/etcd-io/etcd/releases/download/v$version" "etcd-v$version-linux-$arch.tar.gz" SHA256SUMS ;;
    helm)
      fetch "$helm_url" "helm-v$version-linux-$arch.tar.gz" "helm-v$version-linux-$arch.tar.gz.sha256sum" ;;
    ko*)
      fetch "$github_url/ko-build/ko/releases/download/v$version" "ko_${version}_Linux_$ko_arch.tar.gz" checksums.txt ;;
    alertmanager)
      fetch "$github_url/prometheus/alertmanager/releases/download/v$version" \
        "alertmanager-$version.linux-$arch.tar.gz" sha256sums.txt ;;
    promtool | prometheus)
      fetch "$github_url/prometheus/prometheus/releases/download/v$version" \
        "prometheus-$version.linux-$arch.tar.gz" sha256sums.txt ;;
    golangci-lint)
      fetch "$github_url/golangci/golangci-lint/releases/download/v$version" \
        "golangci-lint-$version-linux-$arch.tar.gz" "golangci-lint-$version-checksums.txt" ;;
    go-licenses)
      from_module github.com/google/go-licenses/v2 ;;
    controller-gen)
      from_module sigs.k8s.io/controller-tools/cmd/controller-gen ;;
  esac
}

obtain() {
  local found conda
  case ${TOOL_SOURCE:-} in
    path)
      found=$(PATH=${PATH//"$cache/bin:"/} command -v "$binary") || fail "$binary is not on PATH"
      link "$found"
      return ;;
    download)
      from_release
      return ;;
    "") ;;
    *) fail "TOOL_SOURCE is '$TOOL_SOURCE': set it to download or path, or leave it unset" ;;
  esac
  for conda in micromamba mamba conda; do
    if [[ -n $package ]] && command -v "$conda" >/dev/null; then
      from_conda "$conda"
      return
    fi
  done
  if [[ $program == ko ]]; then
    from_module github.com/google/ko
  elif [[ -z $debs ]] || ! command -v apt-get >/dev/null || ! from_apt; then
    from_release
  fi
}

# provide notes what it installed, so that a changed pin replaces it.
provide() {
  local wanted stamp=$cache/pins/$program
  pin
  wanted=$version
  [[ ${TOOL_SOURCE:-} != path ]] || wanted="from PATH"
  [[ -x $cache/bin/$program && $(cat "$stamp" 2>/dev/null) == "$wanted" ]] && return
  obtain
  echo "$wanted" >"$stamp"
}

(($# > 0)) || fail "usage: $0 PROGRAM..."
mkdir -p "$cache/bin" "$cache/pins"
# make -j can ask for programs twice at once.
if command -v flock >/dev/null; then
  exec 9>"$cache/tools.lock"
  flock 9
fi
for program in "$@"; do
  provide
done
