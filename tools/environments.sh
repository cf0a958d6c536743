# shellcheck shell=bash
# Tools that Debian lacks, in environments of their own under the cache folder: from conda-forge if micromamba, mamba
# or conda is here, or from PyPI. Needs common.sh and packages.sh.

cache=${DLR_CACHE:-${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/dlrun}

conda_program() { type -P micromamba || type -P mamba || type -P conda; }

make_conda_environment() {
  local prefix=$1 conda
  shift
  conda=$(conda_program) || return 1
  say "installing from conda-forge into $prefix: $*"
  logged "$prefix.log" "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

make_python_environment() {
  local prefix=$1
  shift
  (($# > 0)) || return 1
  if ! python3 -c 'import ensurepip, venv' 2>/dev/null; then
    can_install && apt_install python3 python3-venv || return 1
  fi
  say "installing from PyPI into $prefix: $*"
  logged "$prefix.log" python3 -m venv "$prefix" &&
    logged "$prefix.log" "$prefix/bin/python" -m pip install --no-compile --only-binary :all: "$@"
}

# make_environment PREFIX CONDA_PACKAGES PYPI_PACKAGES [SOURCES]: from the first source that works.
make_environment() {
  local prefix=$1 wanted="$2|$3" source packages
  [[ -f $prefix/.made && $(<"$prefix/.made") == "$wanted" ]] && return
  [[ ${DLR_INSTALL:-1} != 0 ]] || return 1
  for source in ${4:-conda python}; do
    if [[ $source == conda ]]; then read -ra packages <<<"$2"; else read -ra packages <<<"$3"; fi
    rm -rf "$prefix"
    "make_${source}_environment" "$prefix" "${packages[@]}" && echo "$wanted" >"$prefix/.made" && return
  done
  return 1
}

# environment NAME CONDA_PACKAGES [PYPI_PACKAGES [SOURCES]]: prints the bin folder of an environment that has them.
# SOURCES is "conda python", or the reverse to try PyPI first.
environment() {
  with_lock "$cache" make_environment "$cache/$1" "$2" "${3:-}" "${4:-}" </dev/null >&2 && echo "$cache/$1/bin"
}
