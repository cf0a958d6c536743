# shellcheck shell=bash
# Counts the results of ./check.

passed=0 failed=0 skipped=0
failures=()
last_result=$SECONDS

# record NAME PASSED FAILED SKIPPED [NOTE]
record() {
  local verdict=ok
  passed=$((passed + $2)) failed=$((failed + $3)) skipped=$((skipped + $4))
  if (($3 > 0)); then
    verdict=FAIL
    failures+=("$1")
  elif (($2 == 0)); then
    verdict=skip
  fi
  printf '%-4s  %-44s %4d s  %s\n' "$verdict" "$1" $((SECONDS - last_result)) "${5:-$2 of $(($2 + $3 + $4))}"
  last_result=$SECONDS
}

# step NAME COMMAND...: one result, from the command's status. Its output is shown if it fails.
step() {
  local name=$1 output
  shift
  if output=$("$@" 2>&1); then
    record "$name" 1 0 0
  else
    printf '%s\n' "$output"
    record "$name" 0 1 0
    return 1
  fi
}

# unavailable NAME REASON: a check that cannot run here. In CI that is a failure, or it could go unnoticed for ever.
unavailable() {
  if [[ ${CI:-} == true ]]; then record "$1" 0 1 0 "$2"; else record "$1" 0 0 1 "$2"; fi
}

# Prints the total, and fails if anything did.
conclude() {
  if ((failed > 0)); then printf 'Failed: %s\n' "${failures[@]}"; fi
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
