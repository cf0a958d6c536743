# shellcheck shell=bash
# Reads programs and shared libraries.

# dynamic_entries KIND FILE: such as its NEEDED libraries, a line each.
dynamic_entries() { LC_ALL=C readelf --dynamic "$2" | sed -En "s/.*\(($1)\).*\[(.*)\]$/\2/p"; }

# The libraries that FILE links, but for glibc's, and for the MPI plug-in the site's MPI.
foreign_needs() {
  local hosts='lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux'
  [[ $1 != */libdlrun_mpi.so ]] || hosts+='|libmpi\.so'
  dynamic_entries NEEDED "$1" | sed -E "/^($hosts)/d"
}
