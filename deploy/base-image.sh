#!/usr/bin/env bash
# Usage: base-image.sh NAME
# Makes a base image from Debian's packages, for a machine that reaches no container registry. Needs root and
# debootstrap. The image trusts the certificate authorities that this machine trusts, so that pip works behind a mirror.
set -euo pipefail

name=${1:?usage: base-image.sh NAME}
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root" > /dev/null
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/usr/share/{doc,locale,man}
tar -C "$root" -c . | docker import --change 'ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt' \
    --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' - "$name"
