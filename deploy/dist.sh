#!/usr/bin/env bash
# Usage: dist.sh VERSION DIR OS/ARCH...
# Writes an archive per platform, the packaged chart and their checksums into DIR.
set -euo pipefail
version=$1 out=$2
shift 2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/files" "$stage/release" "$out"
cp LICENSE "$stage/files"

for values in deploy/helm/ci/*-values.yaml; do
  helm lint --strict --quiet deploy/helm --values "$values"
done
helm package deploy/helm --version "${version#v}" --app-version "$version" --destination "$stage/release" >/dev/null
for platform; do
  os=${platform%/*} arch=${platform#*/}
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch \
    go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/files/sampler" ./cmd/sampler
  tar -czf "$stage/release/tailrace_${version#v}_${os}_$arch.tar.gz" -C "$stage/files" sampler LICENSE
done
(cd "$stage/release" && sha256sum tailrace* >checksums.txt)

mv "$stage"/release/* "$out"
cat "$out/checksums.txt"
