# shellcheck shell=bash
# Installs system packages with apt, or says what to install.
# A need is a line "name|Debian packages|remedy without root", as cmake/missing.cmake writes them.

# Whether we may use apt. sudo asks for a password only of those in an administrators' group, at a terminal: on a
# shared machine a refused attempt is reported.
can_install() {
  [[ ${DLR_INSTALL:-1} != 0 ]] && have apt-get || return 1
  ((EUID == 0)) && return
  have sudo || return 1
  sudo -n -l apt-get >/dev/null 2>&1 && sudo -n apt-get --version >/dev/null 2>&1 && return
  [[ -t 2 && " $(id -Gn) " =~ \ (sudo|admin|wheel)\  ]]
}

debian_names() { cut -d '|' -f 2 <<<"$1" | xargs; }

# report_needs NEEDS
report_needs() {
  local name debian otherwise
  say "these are missing:"
  while IFS='|' read -r name debian otherwise; do
    printf '  %s (Debian: %s; %s)\n' "$name" "$debian" "$otherwise" >&2
  done <<<"$1"
  say "with root: apt-get install $(debian_names "$1")"
  say "without: load modules or activate a conda environment that has them; see docs/install.md"
}

# apt_install PACKAGE...
apt_install() {
  local apt=(apt-get -q -y -o DPkg::Lock::Timeout=300) log
  say "installing with apt: $*"
  if ((EUID != 0)); then
    sudo -n apt-get --version >/dev/null 2>&1 || sudo -v || return 1
    apt=(sudo "${apt[@]}")
  fi
  log=$(mktemp -t dlrun-apt.XXXXXX) || return 1
  export DEBIAN_FRONTEND=noninteractive
  # The package lists may be absent or old. An unrelated source that fails to update is no reason to stop.
  if ! "${apt[@]}" install --no-install-recommends "$@" >"$log" 2>&1 9>&-; then
    "${apt[@]}" update >"$log" 2>&1 9>&- || say "apt-get update failed; trying with the lists that are here"
    logged "$log" "${apt[@]}" install --no-install-recommends "$@" || return 1
  fi
  rm -f "$log"
  hash -r
}

# install_missing PROGRAM:PACKAGE...: installs, where it may, the packages whose programs are not here.
install_missing() {
  local pair packages=()
  for pair in "$@"; do PATH=$PATH:/usr/sbin have "${pair%:*}" || packages+=("${pair##*:}"); done
  if ((${#packages[@]} > 0)) && can_install; then apt_install "${packages[@]}"; fi
}

# install_needs NEEDS: fails, having named them, if they cannot be installed.
install_needs() {
  local packages
  [[ -n $1 ]] || return 0
  read -ra packages <<<"$(debian_names "$1")"
  can_install && apt_install "${packages[@]}" && return
  report_needs "$1"
  return 1
}
