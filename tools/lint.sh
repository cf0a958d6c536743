# shellcheck shell=bash
# The `lint` stage of ./check. Tools whose verdict changes between releases are pinned.

ruff_version=0.16.9
mypy_version=1.20.0
lua_language_server_version=3.17.1
clang_format_version=14
biome_version=2.4.10
typescript_version=5.9.3

# sources FIND_TEST...: the checkout's own files that pass the tests, each ended by a NUL.
sources() {
  find . -mindepth 1 \( -name '.?*' -o -path './build*' -o -path ./runs -o -path ./shared \) -prune \
    -o -type f \( "$@" \) -print0 | sort -z
}

# Installs, where it may, the linters that Debian has. Those still missing are reported one by one.
install_linters() {
  local packages=()
  have clang-tidy || packages+=(clang-tidy)
  have luacheck || packages+=(lua-check)
  have shellcheck || packages+=(shellcheck)
  if ((${#packages[@]} > 0)) && can_install; then apt_install "${packages[@]}"; fi
  find_clang_format >/dev/null
}

find_clang_format() {
  local name=clang-format-$clang_format_version folder
  if ! have "$name" && can_install && apt-cache show "$name" >/dev/null 2>&1; then apt_install "$name"; fi
  type -P "$name" && return
  folder=$(environment clang-format "clang-format=$clang_format_version" "clang-format==$clang_format_version.*") &&
    echo "$folder/clang-format"
}

lint_format() { sources -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' | xargs -0 "$1" --dry-run --Werror; }

# Vector kernels are listed once for each CPU path, with the same source; one is enough here. CUDA files are
# listed as the doubles compile them, for the host.
lint_tidy() {
  local database=build/tidy
  mkdir -p "$database"
  build/bin/dlrun tools/first_commands.lua build/compile_commands.json "$database/compile_commands.json" |
    xargs -d '\n' -n 4 -P "$(nproc)" clang-tidy --quiet -p "$database" --extra-arg=-Wno-unknown-warning-option \
      --extra-arg=-Wno-ignored-optimization-argument --extra-arg=-fno-caret-diagnostics
}

lint_shell() {
  sources -name '*.sh' -o -name '*.sbatch' |
    xargs -0 shellcheck --external-sources run check .ci/run bench/{run,footprint,gpu-check,lab} packaging/{build,bundle,audit} \
      spec/install/serve_lab
}

lint_python() { "$1/ruff" check --no-cache --quiet . && "$1/ruff" format --no-cache --check --quiet .; }

lint_lua_types() {
  "$1/lua-language-server" --check="$PWD" --checklevel=Warning --configpath="$PWD/.luarc.json" \
    --logpath="$PWD/build/luals" --metapath="$PWD/build/luals/meta" | sed -e 's/.*\r//' -e 's/\x1b\[[0-9;]*m//g'
}

# conda-forge's wrapper for tsc works only in an activated environment.
lint_javascript_types() { "$1/node" "$1/../lib/node_modules/typescript/bin/tsc" --project .; }

stage_lint() {
  local found
  yield_to_tests
  if found=$(find_clang_format); then
    step "lint: clang-format" lint_format "$found"
  else
    unavailable "lint: clang-format" "needs clang-format $clang_format_version"
  fi
  if have clang-tidy; then step "lint: clang-tidy" lint_tidy; else unavailable "lint: clang-tidy" "not installed"; fi
  if have luacheck; then
    step "lint: luacheck" luacheck --quiet --no-color --codes .
  else
    unavailable "lint: luacheck" "not installed"
  fi
  if have shellcheck; then step "lint: shellcheck" lint_shell; else unavailable "lint: shellcheck" "not installed"; fi
  if found=$(environment lua-language-server "lua-language-server=$lua_language_server_version"); then
    step "lint: lua-language-server" lint_lua_types "$found"
  else
    unavailable "lint: lua-language-server" "needs micromamba or conda"
  fi
  if found=$(environment js-linters "biome=$biome_version typescript=$typescript_version"); then
    step "lint: biome" "$found/biome" ci --error-on-warnings --colors=off .
    step "lint: tsc" lint_javascript_types "$found"
  else
    unavailable "lint: biome and tsc" "needs micromamba or conda"
  fi
  if found=$(environment python-linters "ruff=$ruff_version mypy=$mypy_version" \
    "ruff==$ruff_version mypy==$mypy_version"); then
    step "lint: ruff" lint_python "$found"
    step "lint: mypy" "$found/mypy" --cache-dir=build/mypy
  else
    unavailable "lint: ruff and mypy" "needs micromamba, conda or Python's venv"
  fi
}
