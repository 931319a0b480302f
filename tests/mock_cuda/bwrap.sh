#!/bin/sh
# Stands before bubblewrap on the path under on-mock. The harness lets a confined child reach a
# real card's device nodes, and this does the same for the mock's files.
set -eu
added=
for argument; do
    shift
    # Later mounts cover earlier ones, so these go last, while the root can still be written.
    if [ "$argument" = --remount-ro ] && [ -z "$added" ]; then
        added=yes
        for file in "$CUDA_MOCK_CARD" ${CUDA_MOCK_TRACE:+"$CUDA_MOCK_TRACE"}; do
            touch "$file"
            set -- "$@" --bind "$file" "$file"
        done
    fi
    set -- "$@" "$argument"
done
exec "$CUDA_MOCK_BWRAP" "$@"
