# shellcheck shell=bash
# The `install` stage of ./check: installs the main build, moves it, and uses it as others would.
: "${root:?}"

# prints EXPECTED COMMAND...
prints() {
  local output
  output=$("${@:2}" 2>&1) || output+=" (exit status $?)"
  [[ $output == "$1" ]] && return
  printf '%s\nprinted: %s\nand not: %s\n' "${*:2}" "$output" "$1"
  return 1
}

# never_mentions FOLDER TEXT
never_mentions() {
  grep -rlF "$2" "$1"
  (($? == 1))
}

# cmake_project SOURCE FOLDER [CMAKE ARGUMENT...]: only configures.
cmake_project() {
  local generator=()
  if have ninja; then generator=(-G Ninja); fi
  cmake -S "$1" -B "$2" ${generator[@]+"${generator[@]}"} "${@:3}"
}

install_and_move() {
  cmake --install build --prefix "$scratch/first" >/dev/null && mv "$scratch/first" "$prefix" || return 1
  never_mentions "$prefix" "$root/" && never_mentions "$prefix" "$scratch/first" &&
    prints "" find "$prefix" -type l -lname '*/*' && diff -r engine/dlrun "$prefix/include/dlrun" &&
    prints dlrun ls "$prefix/include"
}

# A static library shows a host its hidden names too, so those need the prefix as well.
check_names() {
  local package shared names
  names=$(printf '%s\0' "$prefix"/lib/*.a | xargs -0 -n 1 nm -A --extern-only --defined-only) || return 1
  for package in "$prefix"/lib/pkgconfig/*.pc; do
    shared=lib$(basename "$package" .pc | tr - _).so
    readelf --dynamic "$prefix/lib/$shared" | grep -q "SONAME.*\[$shared\.[0-9]*\]" || { echo "$shared has no soname" && return 1; }
    names+=$'\n'$(nm -A --dynamic --defined-only "$prefix/lib/$shared") || return 1
  done
  ! grep -vE ' (dlr_|_(init|fini|end|edata|_bss_start)$)' <<<"$names"
}

check_headers() {
  local strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror -I "$prefix/include" -include dlrun/dlrun.h /dev/null)
  "${CC:-cc}" -x c -std=c99 "${strict[@]}" && "${CXX:-c++}" -x c++ -std=c++11 "${strict[@]}"
}

check_program() (
  cd "$scratch" || exit 1
  prints 3 "$prefix/bin/dlrun" -e 'dl.io.save("x.h5", { x = dl.ones({ 3 }) }) print(dl.io.load("x.h5", "x"):sum():item())' &&
    for script in "$prefix"/share/dlrun/scripts/*.lua; do "$prefix/bin/dlrun" "$script" --help >/dev/null || exit 1; done &&
    "$prefix/bin/dlrun" "$prefix/share/dlrun/examples/char_transformer/train.lua" --steps 10 --context 8 --width 8 --length 1
)

check_help() (
  cd "$prefix" || exit 1
  bin/dlrun -e 'dl.help(dl.conv2d) dl.help("dlr_conv2d")' | grep -q '<dlrun/products.h>' &&
    grep -q 'dlrun experiment create' share/man/man1/dlrun.1 &&
    cmp "$root/packaging/completion/bash.sh" share/bash-completion/completions/dlrun &&
    cmp "$root/packaging/completion/_dlrun" share/zsh/site-functions/_dlrun
)

run_examples() { (cd "$scratch/examples" && ctest --output-on-failure --no-tests=error); }

examples_by_cmake() {
  cmake_project "$prefix/share/dlrun/examples" "$scratch/examples" -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_C_FLAGS='-Wall -Wextra -Werror' && cmake --build "$scratch/examples" && run_examples
}

# Links the retrieval as docs/export.md says, and runs it on the model that the examples' tests have left.
check_small_retrieval() {
  local program=$scratch/retrieval bytes
  "${CC:-cc}" -O2 -static -s -Wl,--gc-sections examples/retrieval.c -I "$prefix/include" "$prefix/lib/libdlrun_serve.a" \
    -lm -pthread -o "$program" && "$program" "$scratch/examples/cot.dlr" 3 | grep 'step 2: .* retrieved [2-6]' &&
    bytes=$(wc -c <"$program") || return 1
  echo "it has $bytes bytes"
  [[ $(uname -m) != x86_64 ]] || ((bytes < 2000000))
}

has_static_libc() { [[ $("${CC:-cc}" -print-file-name=libc.a) == /* ]]; }

# link_by_pkg_config COMPILER PROGRAM SOURCE PACKAGE...: makes PROGRAM, and PROGRAM_static, which needs no libdlrun.
link_by_pkg_config() {
  local shared static
  read -ra shared <<<"$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs "${@:4}")"
  read -ra static <<<"$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs --static "${@:4}" |
    sed -E 's/-l(dlrun[a-z_]*)/-l:lib\1.a/g')"
  "$1" "$3" -o "$2" "${shared[@]}" -lm -Wl,-rpath,"$prefix/lib" || return 1
  [[ $4 != dlrun-lua ]] || return 0 # it is shared only
  "$1" "$3" -o "$2_static" "${static[@]}" -Wl,--gc-sections && ! readelf --dynamic "$2_static" | grep 'NEEDED.*libdlrun'
}

# These take the places of CMake's programs, so that its tests judge them too.
examples_by_pkg_config() {
  local source name library
  for source in examples/*.c; do
    name=$(basename "$source" .c)
    library=$(sed -n "s/^ *example($name \([a-z]*\).*/\1/p" examples/CMakeLists.txt)
    [[ -n $library ]] || { echo "examples/CMakeLists.txt does not build $source" && return 1; }
    [[ $library == dlrun ]] || library=dlrun-$library
    link_by_pkg_config "${CC:-cc}" "$scratch/examples/$name" "$source" "$library" || return 1
  done
  run_examples
}

run_cxx_hosts() {
  local kind
  for kind in "" _static; do prints "6 on 1 rank" "$scratch/cxx/host$kind" "$scratch/cxx/x.h5" || return 1; done
}

check_cxx() {
  cmake_project spec/install/cxx "$scratch/cxx" -DCMAKE_PREFIX_PATH="$prefix" && cmake --build "$scratch/cxx" &&
    run_cxx_hosts &&
    link_by_pkg_config "${CXX:-c++}" "$scratch/cxx/host" spec/install/cxx/host.cpp dlrun-io dlrun-parallel && run_cxx_hosts
}

install_host_tools() { install_missing pkg-config:pkg-config "${CXX:-c++}:g++"; }

use_installed_copy() {
  if ! have pkg-config || ! have "${CXX:-c++}"; then
    unavailable install "needs pkg-config and a C++ compiler"
    return
  fi
  step "install: moved, with no path of the checkout" install_and_move || return 0
  step "install: sonames and global names" check_names
  step "install: headers as C99 and C++11" check_headers
  step "install: the program and its scripts" check_program
  step "install: help, the man page and completion" check_help
  step "install: examples by CMake" examples_by_cmake && step "install: examples by pkg-config" examples_by_pkg_config
  if has_static_libc; then
    step "install: a static retrieval, under 2 MB on x86-64" check_small_retrieval
  else
    unavailable "install: a static retrieval" "needs a static C library"
  fi
  step "install: a C++ host" check_cxx
  step "install: configured as a subproject" cmake_project spec/install/parent "$scratch/parent" -DURL=unused \
    -DFETCHCONTENT_SOURCE_DIR_DLRUN="$root"
}

stage_install() {
  local scratch prefix
  scratch=$(mktemp -d -t dlrun-install.XXXXXX) || exit 1
  prefix=$scratch/moved
  use_installed_copy
  rm -rf "$scratch"
}
