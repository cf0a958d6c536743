# shellcheck shell=bash
# What a scenario of several sites is written with. It runs in its own folder, where site NAME prints to NAME.log.
# The caller sets $DLRUN, $SCRIPT and the array `common`, the flags of every site.
set -eu
: "${DLRUN:?}" "${SCRIPT:?}"
declare -a common
declare -A pids=() spaces=()
trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT

# run FLAG...
run() { "$DLRUN" --threads 1 "$SCRIPT" "${common[@]}" "$@"; }

# start NAME FLAG...: in NAME's network namespace, if `connect` has made one
start() {
  local enter=()
  if [[ -n ${spaces[$1]:-} ]]; then enter=(nsenter -t "${spaces[$1]}" -n); fi
  : >"$1.log"
  "${enter[@]}" "$DLRUN" --threads 1 "$SCRIPT" "${common[@]}" "${@:2}" >>"$1.log" 2>&1 &
  pids[$1]=$!
}

# clients ID...: each is named cID
clients() { for id; do start "c$id" --id "$id"; done; }

# await NAME TEXT
await() {
  until grep -qF -- "$2" "$1.log"; do
    kill -0 "${pids[$1]}" 2>/dev/null || grep -qF -- "$2" "$1.log" || { echo "$1 ended without: $2" >&2 && exit 1; }
    sleep 0.02
  done
}

# ends STATUS NAME...
ends() {
  local name status
  for name in "${@:2}"; do
    wait "${pids[$name]}" && status=0 || status=$?
    [[ $status == "$1" ]] || { echo "$name ended with status $status" >&2 && exit 1; }
  done
}

# crash NAME
crash() {
  kill -9 "${pids[$1]}"
  ends 137 "$1" 2>/dev/null
}

# connect NAME NUMBER: gives NAME a network namespace, at the far end of the link wireNUMBER. Only under `unshare --net`.
connect() {
  unshare --net sh -c "echo made && exec sleep infinity" >"space$2.log" &
  pids[space$2]=$! spaces[$1]=$!
  await "space$2" made 2>/dev/null
  ip link add "wire$2" type veth peer name wire netns "${spaces[$1]}"
  ip address add "10.78.$2.1/24" dev "wire$2"
  ip link set "wire$2" up
  nsenter -t "${spaces[$1]}" -n sh -c \
    "ip address add 10.78.$2.2/24 dev wire && ip link set wire up && ip route add default via 10.78.$2.1"
}
