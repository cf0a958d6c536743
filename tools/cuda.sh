# shellcheck shell=bash
# The `cuda` stage of ./check; see spec/cuda/README.md. Needs tests.sh.
: "${sanitized:?}" "${suite_seconds:?}"

# The plug-in must load where there is no GPU, and export nothing but its table.
check_plugin() {
  local plugin=build/lib/libdlrun_cuda.so
  ! readelf --dynamic "$plugin" | grep NEEDED | grep -E '\[lib(cu|nv)' &&
    ! nm --dynamic --defined-only "$plugin" | grep -E ' [TDBR] ' | grep -vE ' (dlr_|_)'
}

# run_cuda_c_specs LABEL FOLDER [WRAPPER...]
run_cuda_c_specs() {
  local source
  for source in spec/cuda/*_spec.c; do
    if [[ $source == */real_* ]]; then
      run_c_spec "$1" "$2" "$source" "${@:3}"
    else
      run_c_spec "$1" "$2" "$source" "${@:3}" "$2/spec/with-doubles"
    fi
  done
}

stage_cuda() {
  local doubles=(timeout "$suite_seconds" build/spec/with-doubles build/bin/dlrun)
  local table=(--device cuda spec/busted.lua spec/pytorch/conformance_spec.lua)
  if [[ -f build/lib/libdlrun_cuda.so ]]; then
    step "cuda: the plug-in's links and exports" check_plugin
  else
    unavailable "cuda: the plug-in" "$(sed -n 's/^-- No CUDA plug-in: //p' build/configure.log)"
  fi
  if [[ ! -x build/spec/with-doubles ]]; then
    unavailable "cuda: the doubles" "need the toolkit, cuDNN's headers, g++ and x86-64"
    return
  fi
  run_cuda_c_specs cuda build
  if [[ -n ${has_sanitized:-} ]]; then run_cuda_c_specs "cuda, sanitizers" "$sanitized" without_randomisation; fi
  if ! has_busted; then
    unavailable "cuda: Lua specs" "needs busted"
    return
  fi
  run_lua_specs "cuda: spec/cuda" "${doubles[@]}" spec/busted.lua spec/cuda
  run_lua_specs "cuda, libraries' products: the table" "${doubles[@]}" "${table[@]}" spec/nn/attention_spec.lua
  [[ -n ${has_sanitized:-} ]] || return 0
  # Without the cache, each tensor is an allocation of its own, whose ends the sanitizer guards.
  run_lua_specs "cuda, sanitizers, own products: the table" sanitized_lua env DLR_CUDA_PRODUCTS=own \
    DLR_CUDA_UNCACHED=1 "$sanitized/spec/with-doubles" "$sanitized/bin/dlrun" "${table[@]}"
}
