#!/usr/bin/env bash
# Usage: hack/tools.sh PROGRAM...
#
# Links each program into .cache/bin. It is taken from PATH, else from conda-forge (promtool: from
# apt), else from its maker's release, checked against the checksum file of that release.
#
#   TOOL_SOURCE=download   skip PATH, conda-forge and apt
#   TOOL_CACHE             the folder to use in place of .cache
#   KUBERNETES_URL, GITHUB_URL   mirrors of the two download sites
set -euo pipefail

cache=${TOOL_CACHE:-$(cd "$(dirname "$0")/.." && pwd)/.cache}
kubernetes_url=${KUBERNETES_URL:-https://dl.k8s.io}
github_url=${GITHUB_URL:-https://github.com}

kubernetes=1.34.3
etcd=3.6.5
ko=0.18.1
prometheus=3.5.0
golangci_lint=2.12.2
go_licenses=2.0.1

fail() {
  echo "error: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is needed to fetch $program: install $2"
}

conda_package() {
  case $program in
    kube-apiserver | kube-controller-manager | kube-scheduler) echo "kubernetes-server=$kubernetes" ;;
    kubectl) echo "kubernetes-client=$kubernetes" ;;
    etcd) echo etcd ;;
    ko) echo "ko=$ko" ;;
    promtool) ;; # conda-forge's prometheus leaves it out.
    golangci-lint) echo "golangci-lint=$golangci_lint" ;;
    go-licenses) echo "go-licenses=$go_licenses" ;;
    *) fail "unknown program $program: see conda_package in $0 for the known ones" ;;
  esac
}

link() {
  ln -sfn "$1" "$cache/bin/$program"
}

from_conda() {
  local conda=$1 package=$2 prefix=$cache/conda/${2/=/-}
  if [[ ! -x $prefix/bin/$program ]]; then
    echo "Installing $package from conda-forge" >&2
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 ||
      fail "$conda could not install $package: put $program on PATH, or set TOOL_SOURCE=download"
  fi
  [[ -x $prefix/bin/$program ]] ||
    fail "conda-forge's $package has no $program: put it on PATH, or set TOOL_SOURCE=download"
  link "$prefix/bin/$program"
}

# promtool_from_apt unpacks the distribution's package, which needs no root and starts no service.
promtool_from_apt() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  mkdir -p "$scratch/lists/partial" && cd "$scratch" || return
  apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
  echo "Unpacking promtool from apt" >&2
  # Only newer distributions give it a package of its own.
  "${apt[@]}" update >&2 && { "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus; } &&
    dpkg-deb --extract ./*.deb . && mv -f usr/bin/promtool "$cache/bin/promtool"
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
      fail "could not download $folder/$name: install $program and put it on PATH"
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
  found=$(find "$scratch" -type f -name "$program" -print -quit)
  [[ -n $found ]] || fail "$folder/$file has no $program"
  chmod +x "$found"
  mv -f "$found" "$cache/bin/$program"
  rm -rf "$scratch"
}

from_release() {
  local arch ko_arch
  [[ $(uname -s) == Linux ]] || fail "only Linux builds are downloaded: put $program on PATH"
  case $(uname -m) in
    x86_64) arch=amd64 ko_arch=x86_64 ;;
    aarch64 | arm64) arch=arm64 ko_arch=arm64 ;;
    *) fail "there is no download for $(uname -m): put $program on PATH" ;;
  esac
  case $program in
    kube*)
      fetch "$kubernetes_url/release/v$kubernetes/bin/linux/$arch" "$program" "$program.sha256" ;;
    etcd)
      fetch "$github_url/etcd-io/etcd/releases/download/v$etcd" "etcd-v$etcd-linux-$arch.tar.gz" SHA256SUMS ;;
    ko)
      fetch "$github_url/ko-build/ko/releases/download/v$ko" "ko_${ko}_Linux_$ko_arch.tar.gz" checksums.txt ;;
    promtool)
      fetch "$github_url/prometheus/prometheus/releases/download/v$prometheus" \
        "prometheus-$prometheus.linux-$arch.tar.gz" sha256sums.txt ;;
    golangci-lint)
      fetch "$github_url/golangci/golangci-lint/releases/download/v$golangci_lint" \
        "golangci-lint-$golangci_lint-linux-$arch.tar.gz" "golangci-lint-$golangci_lint-checksums.txt" ;;
    go-licenses)
      # It is released as source only, which Go checks against its checksum database.
      need go Go
      GOBIN=$cache/bin go install "github.com/google/go-licenses/v2@v$go_licenses" ;;
  esac
}

provide() {
  local package found conda
  package=$(conda_package)
  [[ -x $cache/bin/$program ]] && return
  if [[ ${TOOL_SOURCE:-} != download ]]; then
    if found=$(command -v "$program"); then
      link "$found"
      return
    fi
    for conda in micromamba mamba conda; do
      if [[ -n $package ]] && command -v "$conda" >/dev/null; then
        from_conda "$conda" "$package"
        return
      fi
    done
    if [[ $program == promtool ]] && command -v apt-get >/dev/null && promtool_from_apt; then
      return
    fi
  fi
  from_release
}

(($# > 0)) || fail "usage: $0 PROGRAM..."
mkdir -p "$cache/bin"
# make -j can ask for programs twice at once.
if command -v flock >/dev/null; then
  exec 9>"$cache/tools.lock"
  flock 9
fi
for program in "$@"; do
  provide
done
