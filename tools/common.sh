# shellcheck shell=bash
# Small helpers for the other scripts.

say() { printf 'dlrun: %s\n' "$*" >&2; }

have() { command -v "$1" >/dev/null 2>&1; }

# with_lock FOLDER COMMAND...: runs COMMAND in a subshell, after any other that holds FOLDER's lock has ended.
with_lock() {
  local folder=$1
  shift
  if ! mkdir -p "$folder" 2>/dev/null || [[ ! -w $folder ]]; then
    say "cannot write to $folder"
    return 1
  fi
  (
    local status=0
    if have flock; then flock -n -E 75 9 2>/dev/null || status=$?; fi
    # Any other failure means a file system without locks, where going ahead is the best there is.
    if ((status == 75)); then
      say "waiting for another run to finish with $folder"
      flock 9
    fi
    "$@"
  ) 9>>"$folder/.lock"
}

# logged LOG COMMAND...: runs COMMAND with its output in LOG, whose end is shown if it fails.
logged() {
  local log=$1
  shift
  "$@" >"$log" 2>&1 9>&- && return
  grep -vE '^\[ *[0-9]+(/[0-9]+|%)\] ' "$log" | tail -n 60 >&2 # without the build tool's progress lines
  say "the whole log is in $log"
  return 1
}
