#!/usr/bin/env bash
# Train on GPUS processes of this node. On several nodes, run it on each, with the same NNODES, MASTER_ADDR
# and PORT, and that node's NODE_RANK.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 CONFIG GPUS [arguments of train.py]" >&2
    exit 2
fi
config=$1 gpus=$2
shift 2

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$gpus" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    -- "$(dirname "$0")/train.py" "$config" --launcher pytorch "$@"
