# shellcheck shell=bash
# The `c` and `lua` stages of ./check.

suite_seconds=600 # a hang must end as a failure
sanitized=build/sanitized
has_sanitized=
export ASAN_OPTIONS=handle_sigill=1 # shows where a kernel trapped; see cmake/compiler.cmake

# variant FOLDER [CMAKE ARGUMENT...]: a further build, in which warnings are errors.
variant() { configure "$PWD/$1" -DDLR_WERROR=ON "${@:2}" && compile "$PWD/$1"; }

# Lowers this stage's priority, so that it takes the time that those with many processes and deadlines leave.
yield_to_tests() {
  local self=$BASHPID
  renice -n 10 -p "$self" >/dev/null 2>&1
}

# Its avx512 path is emulated, so that every machine tests those tile shapes. Outside CI, where the main build forgives
# warnings, this is also where nvcc's are errors.
build_sanitized() {
  local cuda=(-DDLR_CUDA=ON -DDLR_CUDA_ARCHITECTURES=80)
  if [[ ${CI:-} == true ]]; then cuda=(-DDLR_CUDA=OFF); fi
  step "build: sanitizers" with_lock "$sanitized" variant "$sanitized" -DDLR_TESTS=ON -DDLR_SANITIZE=ON \
    -DDLR_EMULATE_AVX512=ON "${cuda[@]}" && has_sanitized=yes
}

# without_randomisation COMMAND...: older sanitizer run-times crash at random under the wide address randomisation of
# newer kernels.
without_randomisation() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

# sanitized_lua COMMAND...: the leak checker cannot see into LuaJIT's heap, which holds every live tensor. The C tests
# look for leaks.
sanitized_lua() {
  ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0:allocator_may_return_null=1 without_randomisation \
    timeout "$suite_seconds" "$@"
}

# run_c_spec LABEL FOLDER SOURCE [WRAPPER...]
run_c_spec() {
  local name=${3#spec/} output status=0 good bad absent
  name=${name%.c}
  output=$(CMOCKA_MESSAGE_OUTPUT=TAP "${@:4}" timeout "$suite_seconds" "$2/spec/${name//\//_}" 2>&1) || status=$?
  absent=$(grep -cE '^(not )?ok [0-9].*# SKIP' <<<"$output")
  good=$(grep -v '# SKIP' <<<"$output" | grep -cE '^ok [0-9]')
  bad=$(grep -v '# SKIP' <<<"$output" | grep -cE '^not ok [0-9]')
  if ((bad == 0 && (status != 0 || good + absent == 0))); then bad=1; fi
  if ((bad > 0)); then printf '%s\nexit status %d\n' "$(grep -vE '^ok [0-9]' <<<"$output")" "$status"; fi
  record "$1: $name" "$good" "$bad" "$absent"
}

bare=build/bare
without_extras=(-DDLR_NVCC=OFF -DDLR_PMIX=OFF -DDLR_MPI=OFF -DDLR_X86_PATHS=OFF)
# In CI the main build has already made the optimiser's warnings errors.
if [[ ${CI:-} == true ]]; then without_extras+=(-DCMAKE_C_FLAGS_RELEASE=-O0); fi

# The engine must need nothing but the C library.
check_engine_alone() {
  local folder=$bare
  variant "$folder" "${without_extras[@]}" -DDLR_IO=OFF -DDLR_LUA=OFF -DDLR_PARALLEL=OFF -DDLR_TESTS=OFF || return 1
  ! readelf --dynamic "$folder/lib/libdlrun.so" | grep NEEDED | grep -vE '\[(lib(c|m|pthread|dl)\.so|ld-linux)'
}

# The whole program as on a machine with no CUDA toolkit, PMIx or MPI. It reuses the engine's objects.
check_bare_program() {
  configure "$PWD/$bare" -DDLR_IO=ON -DDLR_LUA=ON -DDLR_PARALLEL=ON -DDLR_TESTS=ON && compile "$PWD/$bare" dlrun_cli &&
    [[ ! -e $bare/lib/libdlrun_cuda.so && ! -e $bare/spec/with-doubles ]] && "$bare/bin/dlrun" --check-build
}

# Unoptimised and with one CPU path, as only the accesses to memory matter.
check_threads() {
  local folder=build/threads
  configure "$PWD/$folder" -DDLR_SANITIZE_THREADS=ON -DDLR_TESTS=ON -DDLR_CUDA=OFF -DDLR_PMIX=OFF -DDLR_PARALLEL=OFF \
    -DDLR_X86_PATHS=OFF -DCMAKE_C_FLAGS_RELEASE=-O0 && compile "$PWD/$folder" embed_threads_spec &&
    without_randomisation timeout "$suite_seconds" "$folder/spec/embed_threads_spec"
}

stage_c() {
  local source
  yield_to_tests
  for source in spec/*/*_spec.c; do
    [[ $source != spec/cuda/* ]] || continue
    run_c_spec c build "$source"
    if [[ -n $has_sanitized ]]; then run_c_spec "c, sanitizers" "$sanitized" "$source" without_randomisation; fi
  done
  step "c, thread sanitizer: embed/threads_spec" with_lock build/threads check_threads
  step "build: engine alone" with_lock "$bare" check_engine_alone &&
    step "build: no toolkit, PMIx or MPI" with_lock "$bare" check_bare_program && has_busted &&
    run_lua_specs "lua, no toolkit: spec/cuda" timeout "$suite_seconds" "$bare/bin/dlrun" spec/busted.lua spec/cuda \
      spec/bindings/devices_spec.lua
}

# run_lua_specs LABEL COMMAND...: COMMAND ends with `N passed, N failed, N skipped`, unless it crashes.
run_lua_specs() {
  local label=$1 output status=0
  shift
  output=$("$@" 2>&1) || status=$?
  if [[ ${output##*$'\n'} =~ ^([0-9]+)\ passed,\ ([0-9]+)\ failed,\ ([0-9]+)\ skipped$ ]] &&
    ((status == 0 || BASH_REMATCH[2] > 0)); then
    if ((status == 0)); then grep '^skipped' <<<"$output"; else printf '%s\n' "${output%$'\n'*}"; fi
    record "$label" "${BASH_REMATCH[@]:1}"
  else
    printf '%s\n' "$output"
    record "$label" 0 1 0 "ended early, with status $status"
  fi
}

has_busted() { build/bin/dlrun -e 'os.exit(package.searchpath("busted.runner", package.path) and 0 or 1)'; }

install_busted() {
  has_busted || install_needs "busted|lua-busted|LuaRocks: busted, for Lua 5.1, on LUA_PATH and LUA_CPATH"
}

# The Debian packages that spec/parallel lacks here. Its tests skip without them.
missing_cluster_tools() {
  local pair
  for pair in mpirun:openmpi-bin mpicc:libopenmpi-dev srun:slurm-client slurmctld:slurmctld slurmd:slurmd ip:iproute2 \
    ps:procps script:bsdutils; do
    PATH=$PATH:/usr/sbin have "${pair%:*}" || echo "${pair#*:}"
  done
}

# Slurm's tests need root, so for others there is no point in installing its daemons.
install_cluster_tools() {
  local packages
  mapfile -t packages < <(missing_cluster_tools | if ((EUID == 0)); then cat; else grep -v slurm; fi)
  if ((${#packages[@]} > 0)) && can_install; then apt_install "${packages[@]}"; fi
}

# spec/lab/pages drives a browser, which needs a font.
install_browser() {
  if ! have chromedriver && can_install; then apt_install chromium-driver fonts-dejavu-core curl; fi
}

install_lua_tools() {
  install_cluster_tools
  install_browser
  install_missing zsh:zsh groff:groff-base # spec/cli tries the completion, and lays out the man page
  install_missing curl:curl openssl:openssl # the peers of spec/lab/server
  # The lab's shells need these. Debian starts an SSH daemon along with its package, so only CI installs that one.
  install_missing tmux:tmux ssh:openssh-client
  if [[ ${CI:-} == true ]]; then install_missing sshd:openssh-server; fi
}

# Some specs exchange files with these packages, and skip without $DLR_PYTHON. Their wheels are smaller than
# conda-forge's builds, which serve where the system's Python is too old for tomllib.
find_peer_python() {
  local folder peers="numpy h5py safetensors pyyaml onnx onnxruntime tensorboard jupyter_client" sources="python conda"
  [[ -z ${DLR_PYTHON:-} ]] || return 0
  python3 -c 'import tomllib' 2>/dev/null || sources="conda python"
  if folder=$(environment python-peers "python $peers" "$peers" "$sources"); then
    export DLR_PYTHON=$folder/python
  else
    unavailable "lua: Python peers" "needs micromamba, conda or Python's venv"
  fi
}

other_cpu_paths() {
  build/bin/dlrun -e '
    local native = require("dl.native")
    for _, path in ipairs({ "reference", "portable", "avx2", "avx512" }) do
      if path ~= dl.isa() and native.C.dlr_isa_available(path) then print(path) end
    end'
}

stage_lua() {
  local busted=(timeout "$suite_seconds" build/bin/dlrun spec/busted.lua) part paths path missing
  if ! has_busted; then
    unavailable lua "needs busted"
    return
  fi
  find_peer_python
  missing=$(missing_cluster_tools | xargs)
  if [[ -n $missing ]]; then unavailable "lua: MPI and Slurm" "needs $missing"; fi
  have chromedriver || unavailable "lua: the lab's pages" "needs chromium-driver"
  # A process for each folder, so that a crash in one leaves the others' results.
  for part in $(find spec -name '*_spec.lua' -not -path 'spec/cuda/*' | cut -d / -f 1-2 | sort -u); do
    run_lua_specs "lua: $part" "${busted[@]}" "$part"
  done
  paths=$(other_cpu_paths) || record "lua: listing the CPU paths" 0 1 0
  for path in $paths; do run_lua_specs "lua, $path: spec/pytorch" env DLR_ISA="$path" "${busted[@]}" spec/pytorch; done
  [[ -n $has_sanitized ]] || return 0
  path=portable
  if [[ $(uname -m) == x86_64 ]]; then path=avx512; fi
  run_lua_specs "lua, sanitizers, emulated $path: spec/pytorch" sanitized_lua env DLR_ISA="$path" \
    "$sanitized/bin/dlrun" spec/busted.lua spec/pytorch spec/engine/pooled_spec.lua
}
