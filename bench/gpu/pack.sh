#!/usr/bin/env bash
# pack.sh FOLDER: gathers Debian's builds of our dependencies into FOLDER/kit.tar.gz, a prefix that works in any place.
# The host that unpacks it needs the same processor family and a C library at least as new.
set -euo pipefail
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=tools/common.sh
source "$here/../../tools/common.sh"
# shellcheck source=tools/packages.sh
source "$here/../../tools/packages.sh"

most_bytes=60000000
developer_packages=(libluajit-5.1-dev libhdf5-dev libzip-dev zlib1g-dev libpng-dev libjansson-dev libcmocka-dev
  libpmix-dev libjpeg-dev libcurl4-openssl-dev libssl-dev libyaml-dev)
lua_packages=(lua-argparse lua-dkjson lua-busted lua-cliargs lua-filesystem lua-luassert lua-mediator lua-penlight lua-say
  lua-system lua-term)
libraries=(luajit-5.1 hdf5_serial zip z png16 jansson cmocka pmix jpeg curl crypto yaml)

have dpkg || { say "--pack needs Debian or Ubuntu" && exit 1; }
if ! dpkg -s "${developer_packages[@]}" "${lua_packages[@]}" >/dev/null 2>&1; then
  install_needs "the kit's packages|${developer_packages[*]} ${lua_packages[*]}|pack on another host"
fi
# libjpeg-dev only depends on the package with the headers, whose name differs between Debian and Ubuntu.
developer_packages+=("$(dpkg -S /usr/include/jpeglib.h | cut -d : -f 1)")

kit=$(mktemp -d)
trap 'rm -rf "$kit"' EXIT
mkdir -p "$1" "$kit"/{include,lib,share/licences}

# copy_below PATTERN FOLDER PACKAGE...: the packages' files whose paths start with PATTERN, by what follows it.
copy_below() {
  local path
  while IFS= read -r path; do
    if [[ -f $path && $path != */src/* && $path != *.mod && $path =~ ^$1(.*)$ ]]; then install -D -m 644 "$path" "$kit/$2/${BASH_REMATCH[-1]}"; fi
  done < <(dpkg -L "${@:3}")
}

# copy_library FILE: under the name that the loader asks for, with the licence of its package.
copy_library() {
  local name package
  name=$(readelf --dynamic "$1" | sed -n 's/.*(SONAME).*\[\(.*\)\]/\1/p')
  cp -L "$1" "$kit/lib/$name"
  package=$(dpkg -S "*/$(basename "$(readlink -f "$1")")" | head -n 1 | cut -d : -f 1)
  cp -L "/usr/share/doc/$package/copyright" "$kit/share/licences/$package" 2>/dev/null || true
  echo "$name"
}

copy_below '.*/include/(hdf5/serial/|libpng16/|luajit-2.1/|[a-z0-9_]*-linux-gnu/)?' include "${developer_packages[@]}"
copy_below /usr/share/lua/5.1/ share/lua/5.1 "${lua_packages[@]}"
copy_below '/usr/lib/[^/]*/lua/5.1/' lib/lua/5.1 "${lua_packages[@]}"
copy_below '.*/pmix2/share/' share "$(dpkg -S '*/help-pmix-runtime.txt' | head -n 1 | cut -d : -f 1)"

for library in "${libraries[@]}"; do
  file=$(cc -print-file-name="lib$library.so")
  ln -s "$(copy_library "$file")" "$kit/lib/lib${library%_serial}.so"
  # All that it needs in turn, but for the C and C++ run-times, which must be the host's.
  ldd "$file" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so/ { print $3 }' |
    while IFS= read -r needed; do copy_library "$needed" >/dev/null; done
done

tar -C "$kit" -czf "$1/kit.tar.gz" .
bytes=$(stat -c %s "$1/kit.tar.gz")
((bytes <= most_bytes)) || { say "the kit has $bytes bytes, and may have $most_bytes" && exit 1; }
say "made $1/kit.tar.gz, $((bytes / 1000000)) MB; copy the checkout to the GPU host with it"
