#!/usr/bin/env bash
# Dependencies point one way. It reads the objects of a build, in FEDAVG_BUILD or build/.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${FEDAVG_BUILD:-build}

# A folder of src/ may include only those before it. So the participant, and all that it stands on,
# includes nothing of the data or the engine.
order='base storage privacy fs checkpoint aggregate config update run federation evaluate participant library
    data kernels graph nn train engine worker offline report site'
allowed=
for folder in $order; do
    allowed="$allowed${allowed:+|}$folder"
    if grep -rn '^#include "' "src/$folder" | grep -Ev "#include \"($allowed)/"; then
        echo "src/$folder includes a folder that comes after it" && exit 1
    fi
done
diff <(xargs -n 1 <<<"$order" | sort) <(basename -a src/*/ | sort)

# A .c file and its header count as one. tsort fails on a circle, and names its members.
grep -r '^#include "' src tools |
    sed -E 's#^(src/|tools/)(.*)\.[ch]:\#include "(.*)\.h".*#\2 \3#' | tsort >/dev/null

# A header that several files share can hide a circle, so the linker's view is checked too.
objects=("$build"/src/lib{core,engine}.a.p/*.o "$build"/libtools.a.p/*.o)
nm -Ag "${objects[@]}" | awk '
    { sub(/:.*/, "", $1) }
    $2 == "U" { users[$3] = users[$3] " " $1; next }
    { home[$3] = $1 }
    END { for (name in home) for (i = split(users[name], list); i > 0; i--) print list[i], home[name] }' |
    tsort >/dev/null
