#!/usr/bin/env bash
# Builds the harnesses with libFuzzer, ASan and UBSan, and runs each for SECONDS of CPU time. See README.md.
# Usage: spec/fuzz/run.sh SECONDS [HARNESS...]
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ! ${1-} =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: spec/fuzz/run.sh SECONDS [HARNESS...]" >&2
  exit 2
fi
if [[ ! -e build/lib/libdlrun.so ]]; then
  echo "spec/fuzz/run.sh: the harnesses link the engine; build it first, with ./run --check-build" >&2
  exit 1
fi
seconds=$1
shift
harnesses=("$@")
if (($# == 0)); then mapfile -t harnesses < <(grep -l LLVMFuzzerTestOneInput spec/fuzz/*.c | xargs basename -s .c); fi

out=build/fuzz
read -ra includes <<<"$(pkg-config --cflags libzip jansson zlib libpng libjpeg libcurl libcrypto libarchive luajit \
  yaml-0.1)"
read -ra libraries <<<"$(pkg-config --libs libzip jansson zlib libpng libjpeg luajit)"
compile=("${CLANG:-clang}" -std=c11 -D_GNU_SOURCE -O1 -g -fno-sanitize-recover=all -Iengine "${includes[@]}"
  '-DDLR_LIBARCHIVE="libarchive.so"')
mkdir -p "$out/objects"

objects=()
for source in io/*.c io/*/*.c engine/model/*.c spec/fuzz/without_hdf5.c; do
  [[ $source == io/hdf5* ]] && continue
  object=$out/objects/${source//\//_}.o
  if [[ ! -e $object || -n $(find "$source" io engine \( -path "$source" -o -name '*.h' \) -newer "$object") ]]; then
    "${compile[@]}" -fsanitize=fuzzer-no-link,address,undefined -c "$source" -o "$object"
  fi
  objects+=("$object")
done
rm -f "$out/readers.a"
ar rcs "$out/readers.a" "${objects[@]}"

# The limit is on CPU time, so that a busy machine does not shorten the search.
fuzz() (
  ulimit -S -c 0 -t "$seconds"
  "$out/$1" "$2" -max_len=4096 -timeout=60 -malloc_limit_mb=256 -artifact_prefix="$out/$1-" || exit
)

status=0
for name in "${harnesses[@]}"; do
  "${compile[@]}" -fsanitize=fuzzer,address,undefined "spec/fuzz/$name.c" "$out/readers.a" -o "$out/$name" \
    -Lbuild/lib -ldlrun "-Wl,-rpath,$PWD/build/lib" "${libraries[@]}" -lm
  corpus=$out/corpus/$name
  mkdir -p "$corpus"
  for seed in spec/fuzz/seeds/"$name"/* spec/io/fixtures/*."$name"; do
    if [[ -e $seed ]]; then cp "$seed" "$corpus"; fi
  done
  if [[ $name == image ]]; then cp spec/datasets/fixtures/*.{png,jpg} "$corpus"; fi
  if [[ $name == pytorch ]]; then cp spec/interchange/fixtures/*.pt "$corpus"; fi
  if [[ $name == model ]]; then
    cp spec/export/fixtures/*.dlr "$corpus"
    build/bin/dlrun --device cpu spec/fuzz/model_seeds.lua "$corpus"
  fi
  TIMEFORMAT="$name: ran for %0R s, with %1U s of user and %1S s of system time"
  result=0
  time fuzz "$name" "$corpus" >"$out/$name.log" 2>&1 || result=$?
  if ((result == 128 + $(kill -l XCPU))); then
    grep -a '^#[0-9]' "$out/$name.log" | tail -n 1
  else
    tail -n 60 "$out/$name.log"
    status=1
  fi
done
exit $status
