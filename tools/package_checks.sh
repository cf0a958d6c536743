# shellcheck shell=bash
# The `packages` stage of ./check: each way of getting dlrun must train, with the checkout out of reach. It leaves out the
# CUDA plug-in, which takes minutes to build. Needs install.sh.
: "${root:?}" "${cache:?}"

# The flags of CI's main build, so that a ccache serves every build here but the tarball's from the same objects.
package_flags=(-DDLR_CUDA=OFF -DDLR_WERROR=ON)
short_training=(--fold 0 --epochs 1 --maps none)

install_package_tools() {
  install_missing debootstrap:debootstrap luarocks:luarocks luajit:luajit git:git pkg-config:pkg-config ip:iproute2 curl:curl
}

# trained FOLDER: whether it holds a finished run.
trained() { grep -Eq '"test_loss": *[0-9]' "$1/summary.json" && [[ -n $(find "$1" -name model.safetensors) ]]; }

# within SYSTEM COMMAND...: as root of the folder SYSTEM.
within() {
  # shellcheck disable=SC2016
  unshare --mount sh -c 'mount -t proc proc "$1/proc" && mount --rbind /dev "$1/dev" && exec chroot "$@"' sh "$@"
}

# beside SYSTEM COMMAND...: a command of this system, with no network but loopback, while SYSTEM is ready for `guest`.
beside() {
  # shellcheck disable=SC2016
  unshare --mount --net sh -c 'ip link set lo up && mount -t proc proc "$1/proc" && mount --rbind /dev "$1/dev" &&
    shift && exec "$@"' sh "$@"
}

# With a SYSTEM and a COMMAND, this runs the command there as an ordinary user with no settings.
guest=(env -i HOME=/tmp PATH=/usr/sbin:/usr/bin timeout 600 chroot --userspec=1000:1000)

# as_guest SYSTEM COMMAND...
as_guest() { beside "$1" "${guest[@]}" "$@"; }

# serves_the_lab SYSTEM PREFIX
serves_the_lab() { beside "$1" spec/install/serve_lab "${guest[@]}" "$1" "$2/bin/dlrun"; }

# train_as_guest SYSTEM PREFIX RANKS
train_as_guest() {
  local launch=()
  if (($3 > 1)); then launch=(-np "$3"); fi
  as_guest "$1" "$2/bin/dlrun" ${launch[@]+"${launch[@]}"} "$2/share/dlrun/scripts/train_cot.lua" "${short_training[@]}" \
    --world_size "$3" --out "/tmp/run-$3" && trained "$1/tmp/run-$3"
}

# A system that has glibc 2.17, the tarball, and not even a shell.
unpack_tarball() {
  local tarball
  tarball=$(packaging/build tarball "${package_flags[@]}") || return 1
  mkdir -p "$1"/{proc,dev,opt/dlrun} && mkdir -m 1777 "$1/tmp" &&
    cp -R "$cache"/tarball/*-conda-linux-gnu/sysroot/lib64/ "$1/lib64" &&
    tar -xf "$tarball" -C "$1/opt/dlrun" --strip-components 1
}

# Each part that is opened only when needed must find its libraries.
tarball_parts_load() {
  local libraries=("$1"/opt/dlrun/lib/dlrun/*.so*)
  as_guest "$1" /opt/dlrun/bin/dlrun -e '
    dl.io.save("/tmp/x.h5", { x = dl.ones({ 3 }) })
    assert(dl.io.load("/tmp/x.h5", "x"):sum():item() == 3)
    require("dl.zmq").new_keys()
    for _, path in ipairs(arg) do require("ffi").load(path) end' "${libraries[@]#"$1"}"
}

# Linked here, by a compiler for that glibc, and run there.
hosts_lua() {
  prefix=$1/opt/dlrun link_by_pkg_config "$cache"/tarball/bin/*-conda-linux-gnu-gcc "$1/tmp/host" examples/host_lua.c dlrun-lua &&
    "$cache/tarball/bin/patchelf" --set-rpath /opt/dlrun/lib "$1/tmp/host" &&
    as_guest "$1" /tmp/host /opt/dlrun/share/dlrun/examples/host_lua.lua | grep '^at 0.5: 0\.2'
}

# Here, where the system has a PMIx of its own.
prefers_site_pmix() {
  local report
  report=$("$1/opt/dlrun/bin/dlrun" --check-build) && grep '^PMIx' <<<"$report" | grep -v fallback && return
  echo "$report"
  return 1
}

check_tarball() {
  local system=$scratch/old
  step "packages: build the tarball" unpack_tarball "$system" || return 0
  step "packages: tarball on glibc 2.17, one rank" train_as_guest "$system" /opt/dlrun 1
  step "packages: tarball on glibc 2.17, two ranks" train_as_guest "$system" /opt/dlrun 2
  step "packages: tarball's libraries load" tarball_parts_load "$system"
  step "packages: tarball serves the lab" serves_the_lab "$system" /opt/dlrun
  step "packages: tarball's Lua in a C host" hosts_lua "$system"
  step "packages: tarball takes the site's PMIx first" prefers_site_pmix "$system"
}

# The smallest system of this one's release, from this one's mirror. It is kept in the cache.
make_debian() {
  local release mirror
  [[ ! -e $1.made ]] || return 0
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" 'Identifier: Packages' | head -n 1)
  rm -rf "$1"
  debootstrap --variant=minbase "$release" "$1" "$mirror" && rm -f "$1"/var/cache/apt/archives/*.deb && touch "$1.made"
}

install_deb() {
  local deb
  deb=$(packaging/build deb "${package_flags[@]}") && with_lock "$cache" make_debian "$cache/debian" &&
    cp -a "$cache/debian" "$1" && cp "$deb" "$1/tmp/dlrun.deb" && cp -L /etc/{hosts,resolv.conf} "$1/etc" || return 1
  within "$1" apt-get -q update &&
    DEBIAN_FRONTEND=noninteractive within "$1" apt-get -qy install --no-install-recommends /tmp/dlrun.deb &&
    dpkg-deb --extract "$deb" "$scratch/deb" && never_mentions "$scratch/deb" "$root/"
}

check_deb() {
  local system=$scratch/debian
  step "packages: build the .deb, and install it" install_deb "$system" || return 0
  step "packages: .deb, one rank" train_as_guest "$system" /usr 1
  step "packages: .deb serves the lab" serves_the_lab "$system" /usr
  step "packages: .deb, --check-build" as_guest "$system" dlrun --check-build
}

# out_of_reach COMMAND...: in the scratch folder, with an empty folder in place of the checkout.
out_of_reach() {
  # shellcheck disable=SC2016
  CCACHE_BASEDIR=$scratch unshare --mount sh -c 'mount -t tmpfs none "$1" && cd "$2" && shift 2 && exec "$@"' sh \
    "$root" "$scratch" "$@"
}

train_from_clone() {
  git clone --quiet --bare "$root" "$scratch/dlrun.git" &&
    git -C "$scratch/dlrun.git" update-ref refs/heads/main "$(git rev-parse HEAD)" &&
    out_of_reach git clone --quiet --branch main "$url" clone &&
    out_of_reach cmake -S clone -B clone/build "${package_flags[@]}" &&
    out_of_reach clone/run clone/scripts/train_cot.lua "${short_training[@]}" --out run && trained "$scratch/run"
}

# The rock's dependencies are Debian's here. Two threads are still waiting for work when luajit closes its state.
use_rock() {
  local luarocks=(luarocks --lua-version 5.1 --tree "$scratch/rocks") path
  out_of_reach cmake -S clone -B clone/build.luarocks -G "Unix Makefiles" "${package_flags[@]}" &&
    out_of_reach env -C clone "${luarocks[@]}" make --deps-mode none && rm -rf "$scratch/clone" &&
    path=$("${luarocks[@]}" path --lr-path) || return 1
  prints 512 out_of_reach env LUA_PATH="$path" luajit -e '
    local dl = require("dl")
    dl.set_num_threads(2)
    dl.io.save("x.h5", { x = dl.ones({ 512, 512 }) })
    local x = dl.io.load("x.h5", "x")
    print(dl.matmul(x, x):mean():item())'
}

# Unoptimised and with one CPU path, to save minutes.
fetch_content() {
  local kind
  out_of_reach git clone --quiet --branch main "$url" sources &&
    out_of_reach cmake -S sources/spec/install/parent -B parent -DURL="$url" -DDLR_X86_PATHS=OFF \
      -DCMAKE_C_FLAGS_RELEASE=-O0 && out_of_reach cmake --build parent --parallel "$(nproc)" || return 1
  for kind in "" _static; do prints "y = 3.000 x + 2.000" out_of_reach "parent/regression$kind" || return 1; done
}

check_clones() {
  local url=file://$scratch/dlrun.git
  step "packages: a clone of the last commit trains" train_from_clone || return 0
  step "packages: the rock, in a stock luajit" use_rock
  step "packages: FetchContent builds an example" fetch_content
}

stage_packages() {
  local scratch
  if ! unshare --mount --net true 2>/dev/null; then
    unavailable packages "needs root"
    return
  fi
  scratch=$(mktemp -d -t dlrun-packages.XXXXXX) || exit 1
  export PATH=$PATH:/usr/sbin CCACHE_BASEDIR=$root
  if have ccache; then export CMAKE_C_COMPILER_LAUNCHER=ccache; fi
  if have ninja; then export CMAKE_GENERATOR=Ninja; fi
  check_tarball
  check_deb
  check_clones
  rm -rf --one-file-system "$scratch"
}
