# The reader's shell. It runs each file named on standard input, and answers with the exit status and its folder.
exec 3<&0 4>&1 < /dev/null >&2

# start_cluster [PROTOCOL]: makes cluster/, starts its parties, and deploys model.onnx as "model".
start_cluster() {
    local addresses=127.0.0.1:$MPC_PORT0,127.0.0.1:$MPC_PORT1 party
    [ "${1:-}" != 2pc-owner ] || addresses=127.0.0.1:$MPC_PORT0
    mpc-runtime init cluster --protocol "${1:-3pc}" --addresses "$addresses"
    for party in cluster/party?; do mpc-runtime party "$party" 2> "$party.log" & done
    mpc-runtime status cluster/client --wait 240
    mpc-runtime deploy cluster/owner model.onnx
}

# Debian has Compose as a program of its own.
docker() {
    if [ "$1" != compose ]; then command docker "$@"; return; fi
    if [ ! -e "$started_containers" ]; then
        touch "$started_containers"
        docker compose build init  # `up` would take the image of an earlier run
    fi
    if command docker compose version &> /dev/null; then command docker "$@"; else docker-compose "${@:2}"; fi
}
started_containers=$PWD/../started-containers
finish() {
    set +e
    kill $(jobs -p) 2> /dev/null
    [ ! -e "$started_containers" ] || docker compose --profile 2pc --profile client down --volumes --timeout 1
}
trap finish EXIT

while read -r -u 3 block && read -r -u 3 _; do
    source "$block" 3<&- 4>&-
    echo "$? $PWD" >&4
done
