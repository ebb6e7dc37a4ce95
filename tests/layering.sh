#!/bin/sh
# Includes point one way: a folder of src/ may include only those before it in this list.
set -eu
cd "$(dirname "$0")/../src"
order='base fs checkpoint config aggregate federation data kernels nn train worker library offline report'
faults=
allowed=
for folder in $order; do
    allowed="$allowed${allowed:+|}$folder"
    faults=$faults$(grep -rn '^#include "' "$folder" | grep -Ev "#include \"($allowed)/" || true)
done
[ -z "$faults" ] || { echo "$faults" && exit 1; }
