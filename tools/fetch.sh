#!/bin/sh
# Downloads a data set or pretrained weights, and keeps the file only if its hash is the pinned one.
# Weights then get a record of how their images are normalised, for init_from.
set -eu

usage() {
    cat <<'END'
Usage: fedavg_fetch [-o DIR] NAME

Download cifar10, or ImageNet weights for resnet18, resnet50 or enet0.

  -o, --output DIR       where to put the file; default ./data
  -h, --help             print this
  --version              print the version

FEDAVG_MIRROR replaces the site. See fedavg_fetch(1) for examples.
END
}

fail() {
    status=$1
    shift
    echo "fedavg_fetch: $*" >&2
    exit "$status"
}

folder=data
name=
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit ;;
    --version) echo 'fedavg_fetch @VERSION@' && exit ;;
    -o | --output)
        [ $# -ge 2 ] || fail 2 "a value must follow '$1'; see --help"
        folder=$2
        shift
        ;;
    --output=*) folder=${1#*=} ;;
    -*) fail 2 "unknown option '$1'; see --help" ;;
    *)
        [ -z "$name" ] || fail 2 "unexpected argument '$1'; see --help"
        name=$(printf %s "$1" | tr '[:upper:]' '[:lower:]')
        ;;
    esac
    shift
done

site=https://huggingface.co
file=$name.safetensors
case $name in
cifar10)
    site=https://www.cs.toronto.edu/~kriz
    file=cifar-10-binary.tar.gz
    remote=$file
    hash=c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd
    ;;
resnet18)
    remote=timm/resnet18.a1_in1k/resolve/main/model.safetensors
    hash=80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
    ;;
resnet50)
    remote=timm/resnet50.a1_in1k/resolve/main/model.safetensors
    hash=773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb
    ;;
enet0)
    site=https://download.pytorch.org
    file=enet0.pth
    remote=models/efficientnet_b0_rwightman-7f5810bc.pth
    hash=7f5810bc # torchvision publishes only the start of the hash, in the file's name.
    ;;
*) fail 2 "name one of cifar10, resnet18, resnet50 and enet0; see --help" ;;
esac

has_pinned_hash() {
    [ -f "$1" ] && sha256sum <"$1" | grep -q "^$hash"
}

programs=$(dirname -- "$(readlink -f -- "$0")")
target=${folder%/}/$file
partial=$target.$$.partial
trap 'rm -f -- "$partial"' EXIT
trap 'exit 1' HUP INT TERM

# The record changes the file's hash, so it names the one that was checked.
is_recorded() {
    "$programs/fedavg_inspect" verify -- "$target" >/dev/null 2>&1 &&
        "$programs/fedavg_inspect" show -- "$target" | grep -q "source_sha256: $hash$"
}

record() {
    "$programs/fedavg_convert" --record 'normalize_mean=[0.485, 0.456, 0.406]' \
        --record 'normalize_std=[0.229, 0.224, 0.225]' --record "source_sha256=$hash" -- "$partial" "$target"
}

if [ -e "$target" ]; then
    if ! has_pinned_hash "$target"; then
        is_recorded || fail 1 "$target is there, but has another SHA-256; move it away first"
    elif [ "$name" != cifar10 ]; then
        cp -- "$target" "$partial"
        record
    fi
    echo "$target"
    exit
fi

command -v curl >/dev/null || fail 1 'curl is not installed'
mkdir -p -- "$folder" || fail 1 "cannot create $folder"
url=${FEDAVG_MIRROR:-$site}
url=${url%/}/$remote

progress=--silent
[ ! -t 2 ] || progress=--progress-bar
echo "Downloading $url" >&2
curl --fail --location --show-error "$progress" --connect-timeout 5 --speed-limit 1 --speed-time 8 \
    --output "$partial" --url "$url" ||
    fail 1 "cannot download $url; put a copy at $target, or set FEDAVG_MIRROR"
has_pinned_hash "$partial" || fail 1 "$url does not have the pinned SHA-256, so it was discarded"
if [ "$name" = cifar10 ]; then mv -- "$partial" "$target"; else record; fi
echo "$target"
